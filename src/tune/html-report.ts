import { chartOf, escaped } from "./chart.ts";
import { COLUMNS, cellsOf, legendOf, NUMBER_COLUMNS, ranked, type TuneResult } from "./result.ts";
import { describe } from "./settings.ts";

/** So that the command can tell its own report from another file. */
export const REPORT_START = '<!doctype html>\n<html lang="en" data-generator="despina tune">';

const STYLE = `
:root { color-scheme: light dark; --page: #fff; --text: #1c2128; --faint: #59636e; --rule: #e1e4e8;
  --present: #b35900; --winner: #0b62d6; --other: #8c959f; --rejected: #cf222e }
@media (prefers-color-scheme: dark) { :root { --page: #0f1318; --text: #e6edf3; --faint: #9aa4af; --rule: #2a313a;
  --present: #f0a040; --winner: #58a6ff; --other: #6e7781; --rejected: #ff7b72 } }
body { margin: 2rem auto; padding: 0 1rem; max-width: 62rem; background: var(--page); color: var(--text);
  font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } .faint { color: var(--faint) }
svg { width: 100% } text { fill: var(--faint); font-size: 13px }
.grid { stroke: var(--rule) } .target { stroke: var(--text); stroke-dasharray: 5 4 }
.present { color: var(--present) } .winner { color: var(--winner) } .other { color: var(--other) }
.rejected { color: var(--rejected) } .rejected circle { fill: transparent; stroke: currentColor }
circle { fill: currentColor } polyline { fill: none; stroke: currentColor; opacity: .35 }
.present polyline, .winner polyline { stroke-width: 2.5; opacity: 1 }
.key span { margin-right: 1.25rem; white-space: nowrap } .table { overflow-x: auto }
table { border-collapse: collapse; width: 100%; min-width: 44rem; font-size: 14px }
th, td { padding: .3rem .6rem; border-bottom: 1px solid var(--rule); text-align: left; vertical-align: top }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
tr.winner, tr.present { font-weight: 600 }`;

/** One file that needs no other, and has no script. */
export function htmlReport(result: TuneResult): string {
  const { model, changed, present, winner, trials } = result;
  const row = (tag: string, cells: readonly string[], kind: string): string => {
    const cell = (text: string, column: number): string =>
      `<${tag}${NUMBER_COLUMNS.includes(column) ? ' class="number"' : ""}>${escaped(text)}</${tag}>`;
    return `<tr class="${kind}">${cells.map(cell).join("")}</tr>`;
  };
  const kindOf = (label: string): string =>
    label === present.label ? "present" : label === winner.label ? "winner" : "";
  const hasRejected = trials.some(({ rejection, points }) => rejection !== null && points.length > 0);
  return `${REPORT_START}
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Tuning ${escaped(model)}</title>
<style>${STYLE}
</style>
<h1>Tuning ${escaped(model)}</h1>
<p>${escaped(result.verdict)}</p>
<p class="faint">Now: ${escaped(describe(present.settings))}</p>
${chartOf(result)}
<p class="key">${changed ? '<span class="winner">● Winner</span> ' : ""}<span class="present">● Present</span>
<span class="other">● Others</span> ${hasRejected ? '<span class="rejected">○ Rejected</span>' : ""}
<span class="faint">Each dot is a number of clients.</span></p>
<div class="table"><table>
${row("th", COLUMNS, "")}
${ranked(result)
  .map((trial) => row("td", cellsOf(trial), kindOf(trial.label)))
  .join("\n")}
</table></div>
${[legendOf(result), ...result.notes].map((text) => `<p class="faint">${escaped(text)}</p>`).join("\n")}
</html>
`;
}
