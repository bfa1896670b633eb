import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";

/** A flag that has gained choices still does what its older line promises. */
function covers(item: string, line: string): boolean {
  const [[flag, ...choices], [pinnedFlag, ...promised]] = [item.split(/[=|]/), line.split(/[=|]/)];
  const hasChoices = /^despina .*--[\w-]+(=[\w-]+)+(\|[\w-]+)+$/.test(line);
  return (
    item === line || (hasChoices && flag === pinnedFlag && promised.every((each) => choices.includes(each)))
  );
}

/** Compares what the code has with a list in src/surface/. With PIN_ADDITIONS=1, new items join the list. */
export function assertPinned(list: string, items: Iterable<string>): void {
  const file = new URL(`../${list}`, import.meta.url);
  const found = [...new Set(items)].sort();
  const read = (): string[] => readFileSync(file, "utf8").split(/\r?\n/).filter(Boolean);
  if (process.env.PIN_ADDITIONS)
    writeFileSync(file, `${[...new Set([...read(), ...found])].sort().join("\n")}\n`);
  const pinned = read();
  const report = (heading: string, lines: readonly string[]): string[] =>
    lines.length > 0 ? [heading, ...lines.map((line) => `  ${line}`)] : [];
  const complaints = [
    ...report(
      `These lines of src/surface/${list} have gone from the code, or have changed. Users rely on them, so bring ` +
        "them back. Edit a line only if all that worked with the old one works with the new.",
      pinned.filter((line) => !found.some((item) => covers(item, line))),
    ),
    ...report(
      `These are new, and once released must be kept for ever. If they are meant to be public, add them to ` +
        `src/surface/${list}: PIN_ADDITIONS=1 npm test -- src/surface/surface.test.ts`,
      found.filter((line) => !pinned.includes(line)),
    ),
  ];
  if (complaints.length > 0) assert.fail(complaints.join("\n"));
  assert.deepEqual(
    pinned,
    [...new Set(pinned)].sort(),
    `Keep src/surface/${list} sorted, with each item once.`,
  );
}
