import { aligned } from "../base/columns.ts";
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
  const lines = aligned([COLUMNS, ...shown.map(cellsOf)], NUMBER_COLUMNS);
  const { written, changed, notes } = result;
  return [
    `Now: ${describe(result.present.settings)}`,
    "",
    ...lines.map((line, at) => `${at === 1 ? "*" : " "} ${line}`),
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
