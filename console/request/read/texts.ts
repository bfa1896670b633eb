import { type Choice, cut, Mistake, quote, type Reading } from "../draft.ts";
import type { Steps } from "../steps.ts";
import { checkWidth, delimiterOf, isBlank, type Row, rowsOf } from "./csv.ts";
import type { Grid } from "./grid.ts";
import { gridOf, parseLiteral } from "./literal.ts";
import { isNpy, npyGrid } from "./npy.ts";
import { type Source, textOf, unfenced } from "./source.ts";

const LIST = /^\s*(\[\s*\]\s*$|((\w+\.)*(array|str_)\(\s*|[[(]\s*)+b?["'])/;
const QUOTED_CELLS = /^("[^"]*")+(\s*[,;\t\r\n]\s*("[^"]*")+)+\s*$/;
const MOST_COLUMNS_OFFERED = 12;

const WHOLE: Choice = { label: "Read as one text", change: { split: "none" } };
const LINES: Choice = { label: "Read each line as a text", change: { split: "lines" } };
const CSV: Choice = { label: "Read as CSV", change: { split: "csv" } };

export interface TextOptions {
  readonly name: string;
  /** How text that is no list is split, unless the user says otherwise. */
  readonly split: "none" | "lines";
  /** Whether a table of several columns can be sent as it is. */
  readonly takesColumns: boolean;
}

export function* textsOf(source: Source, options: TextOptions): Steps<Reading<Grid>> {
  if (source.bytes && isNpy(source.bytes)) return { value: yield* npyGrid(source.bytes, "BYTES") };
  const text = textOf(source);
  const name = source.file?.name ?? "";
  if (source.file && text.trim() === "") throw new Mistake("This file is empty.");
  const isList = LIST.test(text) || /\.jsonl?$/i.test(name);
  const isCsv = /\.[ct]sv$/i.test(name) || (text.length < 100_000 && QUOTED_CELLS.test(text));
  const usual = options.split === "none" ? WHOLE : LINES;
  if (isList && !source.split) {
    try {
      return {
        value: yield* gridOf(yield* parseLiteral(unfenced(text)), options.name, "texts"),
        choices: [usual],
      };
    } catch (thrown) {
      throw new Mistake(`This starts as a list of texts. ${(thrown as Error).message}`, [usual]);
    }
  }
  const split = source.split ?? (isCsv ? "csv" : options.split);
  if (split === "csv") return yield* cellsOf(unfenced(text), source, options, usual);

  const lines = text.split(/\r\n?|\n/);
  while (lines.at(-1)?.trim() === "") lines.pop();
  const others = [
    ...(isList ? [{ label: "Read as a list", change: { split: undefined } }] : []),
    ...(isCsv || /^"|\t/m.test(text) ? [CSV] : []),
    ...(lines.length > 1 && split === "none" ? [LINES] : []),
    ...(split === "lines" && options.split === "none" ? [WHOLE] : []),
  ];
  if (split === "none") return { value: { shape: [], items: [text] }, choices: others };
  const items = lines.filter((line) => line.trim() !== "");
  const notes = items.length < lines.length ? ["Empty lines are left out."] : [];
  return { value: { shape: [items.length, 1], items, notes, isTable: true }, choices: others };
}

function* cellsOf(text: string, source: Source, options: TextOptions, usual: Choice): Steps<Reading<Grid>> {
  const firstLine = /^("[^"]*"|[^"\r\n])*/.exec(text.slice(0, 10_000))?.[0] ?? "";
  let all: Row[];
  try {
    all = yield* rowsOf(text, delimiterOf(firstLine, ["\t", ";"]) ?? ",");
    if (all.some(({ cells }) => cells.length > 1)) all = all.filter((row) => !isBlank(row));
    for (const row of all) checkWidth(row, all[0] as Row);
  } catch (thrown) {
    throw new Mistake((thrown as Error).message, [usual]);
  }
  const top = all[0]?.cells ?? [];
  // A space after every delimiter of the first row is the file's style, and no part of its texts.
  const isSpaced = top.length > 1 && top.slice(1).every((cell) => cell.startsWith(" "));
  if (isSpaced) all = all.map((row) => ({ ...row, cells: row.cells.map((cell) => cell.replace(/^ /, "")) }));
  const named = top.findIndex((cell) => cell.trim().toLowerCase() === options.name.toLowerCase());
  const hasHeader = source.header ?? (named >= 0 && (all.length > 1 || source.file !== undefined));
  const column = source.column ?? (hasHeader && named >= 0 ? named : undefined);
  if (column === undefined && top.length > 1 && all.length > 1 && !options.takesColumns) {
    const columns = top
      .slice(0, MOST_COLUMNS_OFFERED)
      .map((cell, at) => ({ label: `Column ${at + 1}: ${cut(cell, 20)}`, change: { column: at } }));
    throw new Mistake(`This has ${top.length} columns. Which holds the texts?`, [...columns, usual]);
  }
  const rows = all.slice(hasHeader ? 1 : 0);
  const items = rows.flatMap(({ cells }) => (column === undefined ? cells : (cells[column] ?? "")));
  const empty = items.filter((item) => item === "").length;
  const notes = [
    hasHeader
      ? `The header is left out: ${cut(top.join(", "), 60)}.`
      : `The first is ${quote(items[0] ?? "")}.`,
    ...(column !== undefined && top.length > 1 ? [`Only column ${column + 1} is sent.`] : []),
    ...(isSpaced ? ["The space after each delimiter is left out."] : []),
    ...(empty > 0 ? [`Empty cells are sent as empty texts: ${empty}.`] : []),
  ];
  const header = {
    label: hasHeader ? "Keep the first row" : "Leave the first row out",
    change: { header: !hasHeader },
  };
  return {
    value: { shape: [rows.length, column === undefined ? top.length : 1], items, notes, isTable: true },
    choices: [...(all.length > 1 ? [header] : []), usual],
  };
}
