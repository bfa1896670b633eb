import { describe, type Row, rowsOf, type Topic } from "./flag.ts";

const WIDTH = 110;
const USAGE_WIDTH = 42;

/** The flags that work, by topic; then only the names of the others. */
export function helpText(synopsis: string, topics: readonly Topic[]): string {
  const sections = topics.flatMap((topic) => {
    const lines = rowsOf(topic)
      .filter(({ flag }) => flag.status === "works")
      .flatMap(linesOf);
    return lines.length > 0 ? [[`${topic.title}:`, ...lines].join("\n")] : [];
  });
  const others = (status: string, title: string): string[] => {
    const names = topics.flatMap(({ flags }) => flags.filter((flag) => flag.status === status));
    const lines = wrap(names.map(({ name }) => `--${name}`).join(" "), "  ");
    return names.length > 0 ? [[title, ...lines].join("\n")] : [];
  };
  return `${[
    synopsis,
    ...sections,
    ...others("ignored", "Triton's flags that are accepted and have no effect (the log says why):"),
    ...others("refused", "Triton's flags that are refused (the error names the way out):"),
  ].join("\n\n")}\n`;
}

function linesOf({ usage, flag }: Row): string[] {
  const head = `  ${usage}  `;
  const [first = "", ...rest] = wrap(describe(flag), " ".repeat(USAGE_WIDTH));
  if (head.length > USAGE_WIDTH) return [head.trimEnd(), first, ...rest];
  return [head + first.slice(head.length), ...rest];
}

function wrap(text: string, indent: string): string[] {
  const line = new RegExp(`\\S.{0,${WIDTH - indent.length - 1}}(?= |$)|\\S+`, "g");
  return (text.match(line) ?? []).map((words) => indent + words);
}
