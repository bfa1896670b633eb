import { Mistake } from "../draft.ts";
import { isDue, type Steps } from "../steps.ts";

export interface Row {
  /** Counted from 1, as a spreadsheet does. */
  readonly number: number;
  readonly cells: readonly string[];
}

/** A space stands for any run of spaces. */
export type Delimiter = "\t" | ";" | "," | " ";

const QUOTED = '"[^"]*(?:""[^"]*)*"';
/** Excel reads the delimiter from such a first line. */
const DIRECTIVE = /^sep=.(\r\n?|\n)/;

/** Without the empty rows at the end. */
export function* rowsOf(whole: string, delimiter: Delimiter): Steps<Row[]> {
  const text = whole.replace(DIRECTIVE, "");
  const cell = new RegExp(
    delimiter === " "
      ? ` *(?:(${QUOTED})|([^ \\r\\n]*))(?: *(\\r\\n?|\\n|$)| +)`
      : `(?: *(${QUOTED}) *|((?! *")[^${delimiter}\\r\\n]*))(?:(\\r\\n?|\\n|$)|${delimiter})`,
    "y",
  );
  const rows: Row[] = [];
  let cells: string[] = [];
  for (let count = 0; cell.lastIndex < text.length || cells.length > 0; count++) {
    const [found, quoted, plain, lineEnd] = cell.exec(text) ?? [];
    if (found === undefined) {
      throw new Mistake(
        `Row ${rows.length + 1}, column ${cells.length + 1} has a quote that does not end the cell.`,
      );
    }
    cells.push(quoted ? quoted.slice(1, -1).replaceAll('""', '"') : (plain as string));
    if (lineEnd !== undefined) {
      rows.push({ number: rows.length + 1, cells });
      cells = [];
    }
    if (isDue(count)) yield;
  }
  while (rows.length > 0 && isBlank(rows.at(-1) as Row)) rows.pop();
  return rows;
}

export function isBlank({ cells }: Row): boolean {
  return cells.every((cell) => cell.trim() === "");
}

/** The first of these that stands outside quotes in the text's start. */
export function delimiterOf(text: string, candidates: readonly Delimiter[]): Delimiter | undefined {
  const bare = text.slice(0, 100_000).replace(/"[^"]*("|$)/g, "");
  return candidates.find((each) => bare.includes(each));
}

export function checkWidth({ number, cells }: Row, first: Row): void {
  if (cells.length === first.cells.length) return;
  throw new Mistake(
    `The rows differ in length: row ${first.number} has ${first.cells.length}, and row ${number} has ${cells.length}.`,
  );
}

/** Some programs end every row with the delimiter. Only a header's empty name shows that no value is missing. */
export function withoutEmptyEnd(rows: readonly Row[]): readonly Row[] {
  if (!rows.every(({ cells }) => cells.at(-1) === "")) return rows;
  return rows.map(({ number, cells }) => ({ number, cells: cells.length > 1 ? cells.slice(0, -1) : cells }));
}
