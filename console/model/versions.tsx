import type { ComponentChildren, JSX } from "preact";
import type { TrafficReport, VersionActivity } from "../api/documents.ts";
import { type History, keyOf, type Measure, requestRate } from "../data/history.ts";
import { Chart, type Line } from "../ui/chart.tsx";
import { amount, duration, percent } from "../ui/format.ts";
import { Facts } from "../ui/parts.tsx";

const MOST_LINES = 4;

interface SideBySideProps {
  readonly history: History;
  readonly versions: readonly VersionActivity[];
  readonly report?: TrafficReport | undefined;
  action?(version: number): ComponentChildren;
}

const errors: Measure = (point) => {
  const all = requestRate(point);
  return all ? (point.failureRate ?? 0) / all : null;
};

export function SideBySide({ history, versions, report, action }: SideBySideProps): JSX.Element {
  const sorted = versions.toSorted((a, b) => a.version - b.version);
  const shareOf = ({ version }: VersionActivity): number | undefined =>
    report?.versions.find((each) => each.version === String(version))?.percent;
  const weightOf = (each: VersionActivity): number => shareOf(each) ?? Number(each.isMain);
  const chosen = sorted
    .toSorted((a, b) => weightOf(b) - weightOf(a) || b.version - a.version)
    .slice(0, MOST_LINES);
  const drawn = sorted.filter((each) => chosen.includes(each));
  const toneOf = (each: VersionActivity): string =>
    drawn.includes(each) ? `series-${drawn.indexOf(each)}` : "idle";
  const lines = (measure: Measure): Line[] =>
    drawn.map((each) => ({ label: `v${each.version}`, tone: toneOf(each), key: keyOf(each), measure }));

  function show(each: VersionActivity): JSX.Element {
    const { version, successes, failures, latencyUs, ready } = each;
    const point = history.at(-1)?.points.get(keyOf(each));
    const share = shareOf(each);
    const isShadow = report?.shadow?.version === String(version);
    return (
      <li key={version} class={`version ${toneOf(each)}`} aria-label={`v${version}`}>
        <div class="panel-head">
          <h3>
            v{version}{" "}
            <span class="muted">
              {isShadow ? "shadow" : share !== undefined && `${share}% of the traffic`}
            </span>
            {!ready && <span class="alarm"> not ready</span>}
          </h3>
          {action?.(version)}
        </div>
        {share !== undefined && (
          <span class="spent" aria-hidden="true">
            <span style={{ width: `${share}%` }} />
          </span>
        )}
        <Facts
          facts={{
            "Requests/s": amount(point && requestRate(point)),
            Errors: percent(point && errors(point)),
            p50: duration(latencyUs?.p50),
            p99: duration(latencyUs?.p99),
            "Failed in all": `${amount(failures)} of ${amount(successes + failures)}`,
          }}
        />
      </li>
    );
  }

  return (
    <>
      <ul class="versions">{sorted.map(show)}</ul>
      <div class="charts">
        <Chart
          title="Requests a second, by version"
          history={history}
          format={amount}
          lines={lines(requestRate)}
        />
        <Chart title="Errors, by version" history={history} format={percent} lines={lines(errors)} />
        <Chart
          title="Latency, p99, by version"
          history={history}
          format={duration}
          lines={lines(({ activity }) => activity.latencyUs?.p99)}
        />
      </div>
    </>
  );
}
