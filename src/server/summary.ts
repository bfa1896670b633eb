import { aligned } from "../base/columns.ts";
import type { IndexRow } from "../lifecycle/lifecycle.ts";

const LONGEST_REASON = 100;

/** The table that start-up prints. A failure has been logged in full already, so its reason is cut. */
export function summary(models: readonly IndexRow[], addresses: ReadonlyMap<string, string>): string {
  const touched = models.filter(({ state }) => state);
  const rows = touched.map(({ name, version, state, reason = "" }) => {
    const [line = ""] = reason.split("\n");
    return [
      name,
      String(version ?? ""),
      state ?? "",
      line.length > LONGEST_REASON ? `${line.slice(0, LONGEST_REASON)}...` : line,
    ];
  });
  const others = models.length - touched.length;
  return [
    ...(rows.length > 0 ? aligned([["Model", "Version", "State", ""], ...rows]) : ["No model is loaded."]),
    ...(others > 0 ? [`${others} more can be loaded.`] : []),
    "",
    ...aligned([...addresses]),
  ].join("\n");
}
