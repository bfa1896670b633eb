import { describe, rowsOf, type Topic } from "../flag.ts";

/** The sections of docs/flags.md that are made from the table. */
export function flagTables(topics: readonly Topic[]): string {
  const sections = topics.map((topic) => {
    const rows = rowsOf(topic).map(({ usage, flag }) => {
      const text = describe(flag).replace(/--[a-z]([\w=,-]*\w)?|'\*'/g, "`$&`");
      const cells = [`\`${usage}\``, flag.ours ? "added" : flag.status, text];
      return `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
    });
    return [`## ${topic.title}`, "", "| Flag | Status | Meaning |", "| --- | --- | --- |", ...rows].join(
      "\n",
    );
  });
  return `${sections.join("\n\n")}\n`;
}
