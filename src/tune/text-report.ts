import { COLUMNS, cellsOf, legendOf, NUMBER_COLUMNS, ranked, type TuneResult } from "./result.ts";
import { CONFIG_NAME } from "./save.ts";
import { describe } from "./settings.ts";

const ROWS_SHOWN = 12;

/** For a terminal. Names and errors are not yet made printable. */
export function textReport(result: TuneResult): string[] {
  const all = ranked(result);
  // An engine's trade-off is worth a row however it fared.
  const engineOf = (at: number): string => JSON.stringify(all[at]?.settings.map(({ engine }) => engine));
  const shown = all.filter(
    (_, at) => at < ROWS_SHOWN || !all.slice(0, at).some((_, other) => engineOf(other) === engineOf(at)),
  );
  const rows = [COLUMNS, ...shown.map(cellsOf)];
  const widths = COLUMNS.map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0)));
  const aligned = (cell: string, column: number): string =>
    NUMBER_COLUMNS.includes(column) ? cell.padStart(widths[column] ?? 0) : cell.padEnd(widths[column] ?? 0);
  const { written, changed, notes } = result;
  return [
    `Now: ${describe(result.present.settings)}`,
    "",
    ...rows.map((row, at) => `${at === 1 ? "*" : " "} ${row.map(aligned).join("  ")}`.trimEnd()),
    ...(all.length > shown.length
      ? [`  and ${all.length - shown.length} more, which --report and --json list`]
      : []),
    "",
    legendOf(result),
    ...notes,
    "",
    result.verdict,
    ...written.map((path) => `Wrote ${path}`),
    ...(written.length > 0 ? [`Serve it with --model-config-name=${CONFIG_NAME}`] : []),
    ...(changed && written.length === 0 ? ["--write saves it."] : []),
  ];
}
