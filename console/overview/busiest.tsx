import type { JSX } from "preact";
import { type History, keyOf, type Measure, requestRate, valuesOf } from "../data/history.ts";
import { isSameModel, type Row, sum } from "../data/rows.ts";
import { Chart, type Line } from "../ui/chart.tsx";
import { amount, dotted, duration } from "../ui/format.ts";

const MOST_LINES = 4;

/** A line for each of the busiest versions. A total would count an ensemble's request again in each step. */
export function BusiestCharts({ rows, history }: { rows: readonly Row[]; history: History }): JSX.Element {
  const serving = rows.flatMap(({ activity }) => activity ?? []);
  const load: Measure = (point) => (requestRate(point) ?? 0) + point.activity.queued;
  const busiest = serving
    .map((each) => ({ each, load: sum(valuesOf(history, keyOf(each), load), (value) => value) }))
    .sort((a, b) => b.load - a.load)
    .slice(0, MOST_LINES)
    .map(({ each }) => each);
  // In the table's order, so that colours stay when ranks change.
  const lines = (measure: Measure): Line[] =>
    serving
      .filter((each) => busiest.includes(each))
      .map((each, index) => {
        const hasSiblings = serving.some((other) => other !== each && isSameModel(other, each));
        const place = each.sharesName && rows.find(({ activity }) => activity === each)?.place;
        const label = dotted(hasSiblings ? `${each.name} v${each.version}` : each.name, place);
        return { label, tone: `series-${index}`, key: keyOf(each), measure };
      });

  return (
    <div class="charts">
      <Chart title="Requests a second" history={history} format={amount} lines={lines(requestRate)} />
      <Chart
        title="Latency, p99"
        history={history}
        format={duration}
        lines={lines(({ activity }) => activity.latencyUs?.p99)}
      />
      <Chart
        title="Queue"
        history={history}
        format={amount}
        lines={lines(({ activity }) => activity.queued)}
      />
      <Chart
        title="Batch size"
        history={history}
        format={amount}
        lines={lines(({ batchSize }) => batchSize)}
      />
    </div>
  );
}
