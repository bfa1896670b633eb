import { escaped, UNSAFE } from "./log-format.ts";

/** One line for a terminal, which users' text can neither steer nor add lines to. */
export function printable(line: string): string {
  return line.replace(UNSAFE, escaped).replace(/[\t\n]/g, escaped);
}

/** JSON itself escapes only some of the characters that terminals obey. */
export function printableJson(value: object): string {
  return JSON.stringify(value, undefined, 2).replace(UNSAFE, escaped);
}
