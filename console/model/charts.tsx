import type { JSX } from "preact";
import type { VersionActivity } from "../api/documents.ts";
import { type History, keyOf, type Measure } from "../data/history.ts";
import { Chart, type Line } from "../ui/chart.tsx";
import { amount, duration } from "../ui/format.ts";

export function ModelCharts({
  history,
  activity,
}: {
  history: History;
  activity: VersionActivity;
}): JSX.Element {
  const line = (label: string, tone: string, measure: Measure): Line => ({
    label,
    tone,
    key: keyOf(activity),
    measure,
  });
  const rates = [
    line("Succeeded", "series-0", ({ rate }) => rate),
    line("Failed", "bad", ({ failureRate }) => failureRate),
  ];
  const latencies = (["p50", "p90", "p99"] as const).map((rank, index) =>
    line(rank, `series-${index}`, (point) => point.activity.latencyUs?.[rank]),
  );
  const queue = line("Waiting", "series-0", (point) => point.activity.queued);
  const batch = line("Mean rows", "series-0", ({ batchSize }) => batchSize);
  const cache = [
    line("In use", "series-0", (point) => point.activity.tokens?.kvUsed),
    line("Capacity", "idle", (point) => point.activity.tokens?.kvCapacity),
  ];
  const firstToken = [
    line("Recent mean", "series-0", ({ firstTokenUs }) => firstTokenUs),
    line("Mean of all", "series-1", ({ activity: { tokens } }) =>
      tokens?.firstTokens ? tokens.firstTokensUs / tokens.firstTokens : null,
    ),
  ];
  const generated = line("Generated", "series-0", ({ tokenRate }) => tokenRate);
  return (
    <>
      <div class="charts">
        <Chart title="Requests a second" history={history} format={amount} lines={rates} />
        <Chart title="Latency" history={history} format={duration} lines={latencies} />
        {activity.steps.length === 0 && (
          <Chart title="Queue" history={history} format={amount} lines={[queue]} />
        )}
        <Chart title="Batch size" history={history} format={amount} lines={[batch]} />
      </div>
      {activity.tokens && (
        <div class="charts">
          <Chart title="KV cache, in tokens" history={history} format={amount} lines={cache} />
          <Chart title="Time to first token" history={history} format={duration} lines={firstToken} />
          <Chart title="Tokens a second" history={history} format={amount} lines={[generated]} />
        </div>
      )}
    </>
  );
}
