import { quote } from "../base/status.ts";
import { type Flag, usageOf } from "./flag.ts";
import { type FlagUse, Given } from "./given.ts";
import { findSetting, suggestSetting } from "./settings.ts";
import { didYouMean } from "./suggest.ts";
import { UsageError } from "./usage-error.ts";
import { cut } from "./values.ts";

/** What other servers call these flags. */
const HABITS: ReadonlyMap<string, string> = new Map([
  ["host", "http-address"],
  ["reload", "watch"],
]);

/**
 * Reads arguments as getopt_long does. node:util's parseArgs cannot: it knows neither abbreviations
 * nor optional values, and takes `--trace-count -1` for two flags.
 */
export function readFlags(argv: readonly string[], flags: readonly Flag[], takesOperands = false): Given {
  const uses: FlagUse[] = [];
  const operands: string[] = [];
  const rest = [...argv];
  for (let argument = rest.shift(); argument !== undefined; argument = rest.shift()) {
    if (argument === "--" && (takesOperands || rest.length === 0)) break;
    if (takesOperands && !argument.startsWith("-")) {
      operands.push(argument);
      continue;
    }
    const [typed, attached] = cut(argument, "=");
    const flag = findFlag(typed, flags, !takesOperands);
    const takesNext = isValueOf(flag, rest[0], takesOperands);
    uses.push(useOf(flag, attached ?? (takesNext ? rest.shift() : undefined)));
  }
  return new Given(uses, [...operands, ...rest]);
}

function isValueOf({ type }: Flag, next: string | undefined, mayBeOperand: boolean): boolean {
  // A flag is never taken as a value: an unset variable in a script must not swallow a restriction.
  if (type.placeholder === "" || next === undefined || next.startsWith("--")) return false;
  if (type.bare === undefined || !mayBeOperand) return true;
  try {
    type.parse(next);
    return true;
  } catch {
    return false;
  }
}

function findFlag(typed: string, flags: readonly Flag[], abbreviates: boolean): Flag {
  const name = typed.replace(/^-+/, "");
  if (name !== "" && typed === `--${name}`) {
    const [flag, ...rivals] = candidates(name, flags, abbreviates);
    if (flag && rivals.length === 0) return flag;
    if (flag) {
      const names = [flag, ...rivals].map((match) => `--${match.name}`);
      throw new UsageError(`${typed} is ambiguous: it could be ${names.join(", ")}.`);
    }
  }
  const problem = typed.startsWith("-") && name !== "" ? "unknown flag" : "unexpected argument";
  throw new UsageError(
    `${problem} ${quote(typed)}.${hintFor(
      name,
      flags.map((flag) => flag.name),
    )}`,
  );
}

/** Only Triton's command line has abbreviations: one of ours would break as soon as a later flag began alike. */
function candidates(name: string, flags: readonly Flag[], abbreviates: boolean): Flag[] {
  const exact = flags.find((flag) => flag.name === name);
  return exact ? [exact] : flags.filter((flag) => abbreviates && !flag.ours && flag.name.startsWith(name));
}

function hintFor(name: string, names: readonly string[]): string {
  const [longer, ...others] = names.filter((each) => name !== "" && each.startsWith(name));
  const meant = HABITS.get(name) ?? (others.length === 0 ? longer : undefined) ?? name;
  return didYouMean(meant, names, "--") || " Run despina --help for the list of flags.";
}

function useOf(flag: Flag, text: string | undefined): FlagUse {
  const label = `--${flag.name}`;
  if (text === undefined) {
    if (flag.type.bare === undefined)
      throw new UsageError(`${label} needs a value: ${usageOf(label, flag)}.`);
    return { flag, label, value: flag.type.bare };
  }
  if (!flag.settings) return parsed(flag, label, text);
  const { row, name, scope, key, value } = blaming(label, () => findSetting(flag, text));
  const hint = row.name === "*" ? suggestSetting(flag, name) : "";
  return { ...parsed(row, `${label}=${name}`, value), setting: { scope, key }, hint };
}

function parsed(flag: Flag, label: string, text: string): FlagUse {
  return { flag, label, value: blaming(label, () => flag.type.parse(text)) };
}

function blaming<T>(label: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    throw error instanceof UsageError ? new UsageError(`${label}: ${error.message}`) : error;
  }
}
