import { describe, type Row, rowsOf, type Topic } from "../flag.ts";

/** The sections of docs/reference/flags.md that are made from the table: the flags that work, by topic, then the others. */
export function flagTables(topics: readonly Topic[]): string {
  const all = topics.flatMap(rowsOf);
  return [
    ...topics.map((topic) => section(topic.title, "Meaning", having("works", rowsOf(topic)).map(cellsOf))),
    section("Flags that have no effect", "Why", mergeReasons(having("ignored", all))),
    section("Flags that are refused", "Why", mergeReasons(having("refused", all))),
  ].join("\n");
}

type Cells = readonly [flags: string, text: string];

function having(status: Row["flag"]["status"], rows: readonly Row[]): Row[] {
  return rows.filter(({ flag }) => flag.status === status);
}

function cellsOf({ usage, flag }: Row): Cells {
  return [
    `\`${usage}\`${flag.ours ? "†" : ""}`,
    describe(flag).replace(/--[a-z]([\w=,-]*\w)?|'\*'/g, "`$&`"),
  ];
}

/** Flags with the same reason share a row. */
function mergeReasons(rows: readonly Row[]): Cells[] {
  const byReason = new Map<string, string[]>();
  for (const [usage, reason] of rows.map(cellsOf)) {
    byReason.set(reason, [...(byReason.get(reason) ?? []), usage]);
  }
  return Array.from(byReason, ([reason, usages]) => [usages.join(", "), reason]);
}

function section(title: string, heading: string, rows: readonly Cells[]): string {
  const lines = rows.map((cells) => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`);
  return [`## ${title}`, "", `| Flag | ${heading} |`, "| --- | --- |", ...lines, ""].join("\n");
}
