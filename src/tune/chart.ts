/** Throughput against latency, as SVG. The page's style gives the colours. */
import { counted } from "../base/counted.ts";
import { figure, type TrialResult, type TuneResult } from "./result.ts";
import type { Point } from "./trial.ts";

const SIZE = { width: 880, height: 440 };
const PLOT = { left: 64, right: 856, top: 24, bottom: 388 };

export function escaped(text: string): string {
  return text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function chartOf({ trials, present, winner, changed, p99TargetMs }: TuneResult): string {
  const points = trials.flatMap((trial) => trial.points);
  const latencies = [...points.map(({ p99Ms }) => p99Ms), ...(p99TargetMs === null ? [] : [p99TargetMs])];
  const [least, most] = [Math.min(...latencies) / 1.25, Math.max(...latencies) * 1.25];
  const topRate = 1.08 * Math.max(...points.map(({ rate }) => rate));
  const x = (ms: number): number =>
    round(PLOT.left + ((PLOT.right - PLOT.left) * Math.log(ms / least)) / Math.log(most / least));
  const y = (rate: number): number => round(PLOT.bottom - ((PLOT.bottom - PLOT.top) * rate) / topRate);
  const upright = (ms: number, kind: string): string =>
    `<path class="${kind}" d="M${x(ms)} ${PLOT.top}V${PLOT.bottom}"/>`;
  const text = (left: number, top: number, anchor: string, words: string): string =>
    `<text x="${left}" y="${top}" text-anchor="${anchor}">${escaped(words)}</text>`;

  function curve(trial: TrialResult, kind: string): string {
    const dot = ({ clients, rate, p99Ms }: Point): string => {
      const title = `${trial.label}: ${figure(rate)} requests/s, p99 ${figure(p99Ms)} ms, ${counted(clients, "client")}`;
      const radius = kind === "present" || kind === "winner" ? (clients === trial.clients ? 7 : 4) : 3.5;
      return `<circle cx="${x(p99Ms)}" cy="${y(rate)}" r="${radius}"><title>${escaped(title)}</title></circle>`;
    };
    const line = trial.points.map(({ rate, p99Ms }) => `${x(p99Ms)},${y(rate)}`).join(" ");
    return `<g class="${kind}"><polyline points="${line}"/>${trial.points.map(dot).join("")}</g>`;
  }

  const others = trials.filter(({ label }) => label !== present.label && label !== winner.label);
  return [
    `<svg viewBox="0 0 ${SIZE.width} ${SIZE.height}" role="img" aria-label="Requests a second against p99 latency">`,
    ...rateTicks(topRate).map(
      (rate) =>
        `<path class="grid" d="M${PLOT.left} ${y(rate)}H${PLOT.right}"/>${text(PLOT.left - 8, y(rate) + 4, "end", tick(rate))}`,
    ),
    ...latencyTicks(least, most).map(
      (ms) => upright(ms, "grid") + text(x(ms), PLOT.bottom + 18, "middle", tick(ms)),
    ),
    text(PLOT.left, PLOT.top - 10, "middle", "Requests/s"),
    text(
      (PLOT.left + PLOT.right) / 2,
      SIZE.height - 8,
      "middle",
      "p99 latency in ms, on a logarithmic scale",
    ),
    ...(p99TargetMs === null
      ? []
      : [upright(p99TargetMs, "target"), text(x(p99TargetMs), PLOT.top - 8, "middle", "target")]),
    ...others.map((trial) => curve(trial, trial.rejection === null ? "other" : "rejected")),
    curve(present, "present"),
    ...(changed ? [curve(winner, "winner")] : []),
    "</svg>",
  ].join("\n");
}

function round(value: number): number {
  return Math.round(10 * value) / 10;
}

function tick(value: number): string {
  return value.toLocaleString("en-US");
}

function roundNumbers(multiples: readonly number[]): number[] {
  return Array.from({ length: 12 }, (_, power) => multiples.map((each) => each * 10 ** (power - 3))).flat();
}

function rateTicks(top: number): number[] {
  const step = roundNumbers([1, 2, 5]).find((each) => top / each < 7) ?? top;
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, at) => at * step);
}

function latencyTicks(least: number, most: number): number[] {
  const multiples = most / least > 1000 ? [1] : most / least > 8 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 7];
  return roundNumbers(multiples).filter((ms) => ms >= least && ms <= most);
}
