import { quote } from "../base/status.ts";
import { type Flag, works } from "./flag.ts";
import { didYouMean } from "./suggest.ts";
import { UsageError } from "./usage-error.ts";
import { anyText, cut } from "./values.ts";

export interface Setting {
  /** Empty if none was given. */
  readonly scope: string;
  readonly key: string;
}

/** A flag whose value is a `[SCOPE,]KEY=VALUE`. */
export function withSettings(name: string, form: string, summary: string, settings: readonly Flag[]): Flag {
  return works(name, anyText(form), undefined, summary, { repeatable: true, settings });
}

/** Finds the row for a setting. No message repeats the value, which may be a password. */
export function findSetting(flag: Flag, text: string): Setting & { row: Flag; name: string; value: string } {
  const [name, value] = cut(text, "=");
  const [first, second] = cut(name, ",");
  if (!first || second === "" || !value) {
    throw new UsageError(`expected ${flag.type.placeholder}, with no part empty, at ${quote(name)}.`);
  }
  const [scope, key] = second === undefined ? ["", first] : [first.toLowerCase(), second];
  const fitting = scope ? [`${scope},${key}`, `*,${key}`, `${scope},*`, "*"] : [key, "*"];
  const row = flag.settings?.find((setting) => fitting.includes(setting.name));
  if (!row) {
    const hint = suggestSetting(flag, name) || ` The settings are ${settingNames(flag).join("; ")}.`;
    throw new UsageError(`unknown setting ${quote(name)}.${hint}`);
  }
  // A scope that the table does not spell out is a backend's name, whose case matters.
  return { row, name, scope: row.name.startsWith("*,") ? first : scope, key, value };
}

export function suggestSetting(flag: Flag, typed: string): string {
  return didYouMean(typed, settingNames(flag), `--${flag.name}=`);
}

function settingNames(flag: Flag): string[] {
  return (flag.settings ?? []).map(({ name }) => name).filter((name) => !name.includes("*"));
}
