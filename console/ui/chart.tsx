import type { JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type uPlot from "uplot";
import { type History, type Measure, valuesOf } from "../data/history.ts";
import type { Format } from "./format.ts";
import { createPlot } from "./plot.ts";

export interface Line {
  readonly label: string;
  /** The name of its colour in the style sheet. */
  readonly tone: string;
  /** Of a version in the history. */
  readonly key: string;
  readonly measure: Measure;
}

interface ChartProps {
  readonly title: string;
  readonly history: History;
  readonly lines: readonly Line[];
  readonly format: Format;
}

/** The legend has the values as text: the latest, or those under the pointer. */
export function Chart({ title, history, lines, format }: ChartProps): JSX.Element {
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | null>(null);
  const [pointed, setPointed] = useState<number | undefined>(undefined);
  const values = lines.map(({ key, measure }) => valuesOf(history, key, measure));
  const tones = lines.map(({ tone }) => tone);

  useLayoutEffect(() => {
    const created = createPlot(box.current as HTMLElement, { tones, format, onPoint: setPointed });
    plot.current = created;
    return () => created.destroy();
  }, [tones.join()]);
  useLayoutEffect(() => {
    plot.current?.setData([history.map(({ secs }) => secs), ...values]);
  }, [history, lines.map(({ key }) => key).join()]);

  return (
    <figure class="card chart" aria-label={title}>
      <figcaption>{title}</figcaption>
      <div ref={box} class="plot" aria-hidden="true" />
      <ul class="legend">
        {lines.map(({ label, tone }, index) => (
          <li key={tone} class={tone}>
            <span title={label}>{label}</span> <b>{format(values[index]?.at(pointed ?? -1))}</b>
          </li>
        ))}
      </ul>
    </figure>
  );
}
