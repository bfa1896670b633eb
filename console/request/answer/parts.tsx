// Pieces of answers. Each draws a bounded part of what it is given, and says how much it leaves out.
import type { ComponentChildren, JSX } from "preact";
import { amount, counted } from "../../ui/format.ts";
import { cut } from "../draft.ts";
import type { Numbers } from "./output.ts";

export const MOST_ROWS = 50;
export const MOST_CLASSES = 5;
const MOST_VALUES = 2000;
const SCORE = new Intl.NumberFormat("en", { maximumSignificantDigits: 4, useGrouping: false });

export function More({ count, noun }: { count: number; noun: string }): JSX.Element | null {
  if (count <= 0) return null;
  return <p class="note muted">… {counted(count, `more ${noun}`)}. Copy and Download give everything.</p>;
}

interface RowsProps {
  readonly count: number;
  /** Goes above the row. */
  caption?(row: number): string | undefined;
  row(row: number): ComponentChildren;
}

export function Rows({ count, caption, row }: RowsProps): JSX.Element {
  return (
    <>
      <ol class="rows">
        {Array.from({ length: Math.min(count, MOST_ROWS) }, (_, at) => (
          <li key={at}>
            {caption?.(at) && <p class="caption">{cut(caption(at) as string, 200)}</p>}
            {row(at)}
          </li>
        ))}
      </ol>
      <More count={count - MOST_ROWS} noun="row" />
    </>
  );
}

/** One of `rows` rows. Several keep to a line each, so that they can be told apart. */
export function Values({
  output,
  start,
  length,
  rows,
}: {
  output: Numbers;
  start: number;
  length: number;
  rows: number;
}): JSX.Element {
  const shown = Math.min(length, Math.floor(MOST_VALUES / Math.min(rows, MOST_ROWS)));
  const texts = Array.from({ length: shown }, (_, at) => output.textAt(start + at));
  if (shown < length) texts.push(`… ${amount(length - shown)} more`);
  return <pre class={rows > 1 ? "line" : ""}>[{texts.join(", ")}]</pre>;
}

export interface Scored {
  readonly label: string;
  readonly score: number;
}

export function showScore(score: number): string {
  return score !== 0 && Math.abs(score) < 1e-4 ? score.toExponential(1) : SCORE.format(score);
}

/** Best first. Scores get bars only if they could be probabilities. */
export function Ranking({ ranked }: { ranked: readonly Scored[] }): JSX.Element {
  const hasBars = ranked.every(({ score }) => score >= 0 && score <= 1);
  return (
    <ol class="ranking">
      {ranked.map(({ label, score }, at) => (
        <li key={at}>
          <span>{cut(label, 400)}</span>{" "}
          {hasBars ? <span class="bar-of-score" style={{ "--score": `${100 * score}%` }} /> : <span />}
          <span class="number">{showScore(score)}</span>{" "}
        </li>
      ))}
    </ol>
  );
}
