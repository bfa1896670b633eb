import { invalid, quote } from "../base/status.ts";
import { MAX_WIDTH } from "./budget.ts";
import type { Judge } from "./judge.ts";
import type { Member, Plan } from "./plan.ts";
import type { Conjunction } from "./shape.ts";
import type { Shapes } from "./shapes.ts";

/** The plans that one value may be following, each with the number of ways that led to it. */
type Readings = Map<Plan, number>;

/** Optional properties after a required one count for less, since other branches have mostly parted by then. */
function widthOf({ members }: Plan): number {
  const optional = members.filter((member) => !member.required).length;
  const first = members.findIndex((member) => member.required);
  return 1 + (first < 0 ? optional : first + ((optional - first) >> 2));
}

const isContainer = (plan: Plan): boolean => plan.types.includes("object") || plan.types.includes("array");
const containersIn = (plan: Plan): number =>
  plan.values.filter((value) => typeof value === "object" && value !== null).length;

/**
 * llama.cpp keeps a stack for each reading of the text so far. Where the branches of a union look alike until
 * after a nested value, the readings multiply at each level, and with recursion they do so without end. This
 * visits every combination that can be open at once, and throws if one is too large.
 */
export function checkAmbiguity(
  shapes: Shapes,
  judge: Judge,
  plansOf: (conjunction: Conjunction) => readonly Plan[],
  root: Conjunction,
): void {
  const ids = new Map<Plan, number>();
  const orders = new Map<Plan, Map<string | undefined, number>>();
  const seen = new Set<string>();
  const queue: Readings[] = [];

  function enter(values: readonly (readonly [Conjunction, number])[]): void {
    const readings: Readings = new Map();
    let total = 0;
    for (const [conjunction, ways] of values) {
      const plans = plansOf(conjunction);
      shapes.budget.spend(plans.length / 4);
      // The listed scalars of all branches share one tree.
      total += ways;
      for (const plan of plans) {
        total += ways * containersIn(plan);
        if (plan.types.length > 0) total += ways * widthOf(plan);
        if (isContainer(plan)) {
          readings.set(plan, (readings.get(plan) ?? 0) + ways);
          if (!ids.has(plan)) ids.set(plan, ids.size);
        }
      }
    }
    if (total > MAX_WIDTH) {
      throw invalid(
        `the schema's 'anyOf', 'oneOf' or 'enum' at or above ${quote(values[0]?.[0][0]?.pointer ?? "#")} cannot be ` +
          "enforced: too many alternatives stay open at once. Use fewer, or start each with a required property " +
          "that has a 'const' of its own.",
      );
    }
    const key = Array.from(readings, ([plan, ways]) => `${ids.get(plan)}*${ways}`)
      .sort()
      .join();
    if (!seen.has(key)) queue.push(readings);
    seen.add(key);
  }

  /** Whether `other` cannot be open when `lead` has written the name at `index`, or an extra one after its last. */
  function hasParted(lead: Plan, other: Plan, index: number, name: string | undefined): boolean {
    const positions = (plan: Plan): Map<string | undefined, number> => {
      const known = orders.get(plan) ?? new Map(plan.members.map((member, i) => [member.name, i]));
      orders.set(plan, known);
      return known;
    };
    const [ours, theirs] = [positions(lead), positions(other)];
    shapes.budget.spend(0.5 + (index + other.members.length) / 16);
    const own = theirs.get(name);
    if (own === undefined && !other.extra) return true;
    const isMissing = (member: Member): boolean =>
      member.required && (ours.get(member.name) ?? index) >= index;
    if (name !== undefined && other.members.slice(0, own).some(isMissing)) return true;
    return lead.members.slice(0, index).some(({ name: key, required }) => {
      if (!required) return false;
      if (!theirs.has(key) && !other.extra) return true;
      return judge.areDisjoint(lead.shape.property(key), other.shape.property(key));
    });
  }

  enter([[root, 1]]);
  for (const readings of queue) {
    const objects = [...readings].filter(([plan]) => plan.types.includes("object"));
    for (const [lead] of objects) {
      const names = [...lead.members.map((member) => member.name), ...(lead.extra ? [undefined] : [])];
      for (const [index, name] of names.entries()) {
        const plans = plansOf(lead.shape.property(name));
        // A plain value multiplies nothing, and comparing every pair of branches for it would be slow.
        const nests = plans.length > 2 || plans.some((plan) => isContainer(plan) || containersIn(plan) > 0);
        const open = objects.filter(
          ([other]) => other === lead || (nests && !hasParted(lead, other, index, name)),
        );
        enter(open.map(([plan, ways]) => [plan.shape.property(name), ways]));
      }
    }
    const arrays = [...readings].filter(([plan]) => plan.types.includes("array"));
    const longest = Math.max(-1, ...arrays.map(([plan]) => plan.shape.tupleLength));
    for (let index = 0; index <= longest; index++) {
      const open = arrays.filter(([{ shape }]) => index < shape.itemCount.max);
      const tagged = (lead: Plan, other: Plan): boolean =>
        index > 0 && other !== lead && judge.areDisjoint(lead.shape.item(0), other.shape.item(0));
      for (const [lead] of index > 0 ? open : open.slice(0, 1)) {
        enter(
          open
            .filter(([other]) => !tagged(lead, other))
            .map(([plan, ways]) => [plan.shape.item(index), ways]),
        );
      }
    }
  }
}
