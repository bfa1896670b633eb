// Numbers without brackets: typed, or from a spreadsheet.
import { cut, type Draft, Mistake, quote } from "../draft.ts";
import type { NumberType } from "../elements.ts";
import { isDue, type Steps } from "../steps.ts";
import { checkWidth, delimiterOf, isBlank, type Row, rowsOf, withoutEmptyEnd } from "./csv.ts";
import type { Grid } from "./grid.ts";
import { scalarOf } from "./scalar.ts";

export type Commas = NonNullable<Draft["commas"]>;

const NOTES = {
  separate: [],
  decimal: ["Commas are read as decimal marks."],
  thousands: ["Commas are read as marks of thousands."],
};
const WITH_DECIMAL_COMMA = /^[+−-]?(\d+|[1-9]\d{0,2}([.\u00a0\u202f ]\d{3})+),\d+(e[+-]?\d+)?$/i;
const WITH_THOUSANDS = /^[+−-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/;
/** What stands in a cell is a value, though it starts as a name does. */
const WORD_VALUE = /^(nan|inf|infinity|true|false|n\/?a|null|none)$/i;

/** Its items are JSON. */
export function* tableOf(text: string, datatype: NumberType, commas: Commas): Steps<Grid> {
  const delimiter = delimiterOf(text, commas === "separate" ? ["\t", ";", ","] : ["\t", ";"]);
  const isQuotedCsv = !delimiter && /",|,"/.test(text);
  let all: readonly Row[] = yield* rowsOf(text, delimiter ?? (isQuotedCsv ? "," : " "));
  if (!delimiter && commas === "decimal" && /^\s*-?\d{1,3}( \d{3})+,\d+\s*$/m.test(text)) {
    throw new Mistake("A space here may separate values or mark thousands. Leave it out, or use semicolons.");
  }
  if (isName(all[0]?.cells[0] ?? "")) all = withoutEmptyEnd(all);
  const top = all.find((row) => !isBlank(row));
  if (!top) throw new Mistake("Enter a value, or choose a file.");
  const hasHeader = top !== all.at(-1) && isHeader(top);
  // In a single column, an empty line is an empty cell.
  const isColumn = top.cells.length === 1 && top !== all.at(-1);
  const rows = all
    .slice(hasHeader ? top.number : 0)
    .filter((row) => isColumn || row.cells.length > 1 || !isBlank(row));
  const items: string[] = [];
  for (const row of rows) {
    checkWidth(row, top);
    for (const [column, cell] of row.cells.entries()) {
      const place = (): string => `Row ${row.number}, column ${column + 1}`;
      if (cell.trim() === "") throw new Mistake(`${place()} is empty. Fill it in, or take it out.`);
      try {
        items.push(scalarOf(withPoint(cell.trim(), commas), datatype));
      } catch (thrown) {
        const remedy =
          row === rows[0] && isName(cell) ? " Only one full row of names may stand above the values." : "";
        throw all.length > 1 ? new Mistake(`${place()}: ${(thrown as Error).message}${remedy}`) : thrown;
      }
      if (isDue(items.length)) yield;
    }
  }
  const header = hasHeader ? [`The header is left out: ${cut(top.cells.join(", "), 60)}.`] : [];
  return {
    shape: [rows.length, top.cells.length],
    items,
    notes: [...header, ...NOTES[commas]],
    isTable: true,
    hasHeader,
  };
}

function isName(cell: string): boolean {
  return /^\s*[\p{L}_#]/u.test(cell) && !WORD_VALUE.test(cell.trim());
}

function isHeader({ cells }: Row): boolean {
  if (cells.length > 1 && cells[0] === "" && cells.slice(1).every(isName)) {
    throw new Mistake("The first column has no name, so it may be an index. Name it, or save without it.");
  }
  return cells.every(isName);
}

function withPoint(cell: string, commas: Commas): string {
  if (commas === "thousands" && WITH_THOUSANDS.test(cell)) return cell.replaceAll(",", "");
  if (commas !== "decimal") return cell;
  if (WITH_DECIMAL_COMMA.test(cell)) return cell.replace(/[.\s]/g, "").replace(",", ".");
  if (cell.includes(".")) throw new Mistake(`${quote(cell)} has a point, where other values have a comma.`);
  return cell;
}
