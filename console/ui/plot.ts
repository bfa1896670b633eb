import uPlot from "uplot";
import { SPAN_SECS } from "../data/history.ts";
import { clockTime, type Format } from "./format.ts";

const HEIGHT = 132;
const HALF_LABEL_WIDTH = 26;
const SHORTEST_SPAN_SECS = 30;
const FONT = "11px Inter, system-ui, sans-serif";

export interface PlotOptions {
  /** One class for each line, whose CSS colour it takes. */
  readonly tones: readonly string[];
  readonly format: Format;
  /** With the index of the moment under the pointer. */
  onPoint(index: number | undefined): void;
}

/** A canvas cannot read CSS variables, so the colours are looked up at each drawing, and follow the theme. */
function colour(within: HTMLElement, tone: string): () => string {
  return () => {
    within.style.color = `var(--${tone})`;
    return getComputedStyle(within).color;
  };
}

function isEmpty({ data: [, ...lines] }: uPlot): boolean {
  return lines.every((values) => Array.from(values).every((value) => value === null));
}

/** Whether a time's label ends inside the canvas. */
function fits(plot: uPlot, secs: number): boolean {
  return plot.valToPos(secs, "x", true) / uPlot.pxRatio < plot.width - HALF_LABEL_WIDTH;
}

export function createPlot(box: HTMLElement, { tones, format, onPoint }: PlotOptions): uPlot {
  const axis = { stroke: colour(box, "muted"), font: FONT, ticks: { show: false }, gap: 4 };
  const options: uPlot.Options = {
    width: box.clientWidth,
    height: HEIGHT,
    padding: [8, 4, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false }, sync: { key: "all" } },
    scales: {
      x: {
        range: (_, first, last) => [
          last - Math.min(Math.max(last - first, SHORTEST_SPAN_SECS), SPAN_SECS),
          last,
        ],
      },
      y: { range: (_, __, most) => [0, most ? most * 1.15 : 1] },
    },
    axes: [
      {
        ...axis,
        size: 22,
        space: 80,
        grid: { show: false },
        values: (plot, ticks) => ticks.map((tick) => (fits(plot, tick) ? clockTime(tick) : "")),
      },
      {
        ...axis,
        size: 50,
        space: 26,
        grid: { stroke: colour(box, "line"), width: 1 },
        values: (plot, ticks) => ticks.map((tick) => (isEmpty(plot) ? "" : format(tick))),
      },
    ],
    series: [
      {},
      ...tones.map((tone) => ({ stroke: colour(box, tone), width: 1.75, points: { show: false } })),
    ],
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? undefined)] },
  };
  const plot = new uPlot(options, [[], ...tones.map(() => [])], box);
  const resizes = new ResizeObserver(() => plot.setSize({ width: box.clientWidth, height: HEIGHT }));
  resizes.observe(box);
  // No new data may come to redraw it, if the server is away.
  const theme = matchMedia("(prefers-color-scheme: dark)");
  const redraw = (): void => plot.redraw(false);
  theme.addEventListener("change", redraw);
  plot.hooks.destroy = [() => resizes.disconnect(), () => theme.removeEventListener("change", redraw)];
  return plot;
}
