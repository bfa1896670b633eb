import { readFileSync } from "node:fs";

interface Module {
  /** By name: the lines that tsc wrote. */
  readonly declared: ReadonlyMap<string, string[]>;
  readonly imported: ReadonlyMap<string, URL>;
}

/** One line for each declaration that `names` lead to, and one for each of its members. */
export function declarationsOf(entry: URL, names: readonly string[]): string[] {
  const lines: string[] = [];
  const seen = new Set<string>();
  function visit(file: URL, name: string): void {
    if (seen.has(`${file} ${name}`)) return;
    seen.add(`${file} ${name}`);
    const { declared, imported } = readModule(file);
    const source = imported.get(name);
    if (source) visit(source, name);
    const own = declared.get(name);
    if (!own) return;
    lines.push(...flattened(own).map((line) => `${name}: ${line}`));
    for (const word of own.join(" ").match(/\b[A-Z]\w*/g) ?? []) visit(file, word);
  }
  for (const name of names) visit(entry, name);
  return lines;
}

export function exportedNames(file: URL): string[] {
  const exports = textOf(file).matchAll(/^export (?:(?:type )?\{(.*?)\}|(?:declare )?\w+ (\w+))/gm);
  return [...exports].flatMap(([, list, single]) => namesIn(list ?? single ?? ""));
}

function readModule(file: URL): Module {
  const declared = new Map<string, string[]>();
  const imported = new Map<string, URL>();
  for (const statement of textOf(file).split(/^(?=[a-z])/m)) {
    const [, list, path] = /^(?:import|export) (?:type )?\{(.*)\} from "(\..*)\.[jt]s"/.exec(statement) ?? [];
    for (const name of namesIn(list ?? "")) imported.set(name, new URL(`${path}.d.ts`, file));
    const name = /^(?:export )?(?:declare )?(?:interface|type|class|function|const) (\w+)/.exec(
      statement,
    )?.[1];
    if (name) declared.set(name, statement.split("\n"));
  }
  return { declared, imported };
}

/** tsc indents a member by four spaces. */
function flattened(lines: readonly string[]): string[] {
  const oneLine = (text: string): string => text.replace(/\s+/g, " ").trim();
  const isMember = (line: string): boolean => line.startsWith(" ");
  const frame = lines.filter((line) => !isMember(line)).join("");
  const members = lines
    .filter(isMember)
    .join("\n")
    .split(/^ {4}(?=[^\s}])/m);
  return [frame.replace(/^(export )?(declare )?/, ""), ...members].map(oneLine).filter(Boolean);
}

function textOf(file: URL): string {
  return readFileSync(file, "utf8").replace(/\/\*.*?\*\//gs, "");
}

function namesIn(list: string): string[] {
  return list.replace(/\btype /g, "").match(/\w+/g) ?? [];
}
