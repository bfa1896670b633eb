import type { JSX } from "preact";
import { type History, keyOf, type Point, requestRate } from "../data/history.ts";
import { liveInstances, memoryOf, outlivesFailedLoad, type Row } from "../data/rows.ts";
import { linkTo } from "../place.ts";
import { amount, dotted, duration, size, UNKNOWN } from "../ui/format.ts";
import { StateMark } from "../ui/parts.tsx";

interface Column {
  readonly title: string;
  show(point: Point): string;
  /** Whether the value calls for attention. */
  alarms?(point: Point): boolean;
}

const COLUMNS: readonly Column[] = [
  { title: "Requests/s", show: (point) => amount(requestRate(point)) },
  { title: "p50", show: ({ activity }) => duration(activity.latencyUs?.p50) },
  { title: "p99", show: ({ activity }) => duration(activity.latencyUs?.p99) },
  { title: "Queue", show: ({ activity }) => amount(activity.queued) },
  {
    title: "Failed",
    show: ({ activity }) => amount(activity.failures),
    alarms: ({ failureRate }) => !!failureRate,
  },
  {
    title: "Instances",
    show: ({ activity }) => (activity.instances.length > 0 ? amount(liveInstances(activity)) : UNKNOWN),
    alarms: ({ activity }) => liveInstances(activity) < activity.instances.length,
  },
  {
    title: "Restarts",
    show: ({ activity }) => amount(activity.restarts),
    alarms: ({ activity }) => activity.restarts > 0,
  },
  { title: "Memory", show: ({ activity }) => size(memoryOf(activity)) },
];

export function ModelTable({ rows, history }: { rows: readonly Row[]; history: History }): JSX.Element {
  const latest = history.at(-1)?.points;
  return (
    <table class="models">
      <thead>
        <tr>
          <th scope="col">Model</th>
          <th scope="col">State</th>
          {COLUMNS.map(({ title }) => (
            <th key={title} scope="col" class="number">
              {title}
            </th>
          ))}
        </tr>
      </thead>
      {rows.map((row) => (
        <ModelRows key={keyOf(row)} row={row} point={row.activity && latest?.get(keyOf(row.activity))} />
      ))}
    </table>
  );
}

function shadowMark({ version, activity, indexed }: Row): string | undefined {
  const shadow = indexed?.shadow ?? undefined;
  if (shadow === undefined) return undefined;
  if (version === shadow) return "shadow";
  return activity && `has shadow v${shadow}`;
}

function ModelRows({ row, point }: { row: Row; point: Point | undefined }): JSX.Element {
  const { name, version, state, reason, activity, place } = row;
  return (
    <tbody>
      <tr>
        <th scope="row">
          <a href={linkTo(row, version)}>{name}</a>{" "}
          <span class="muted">
            {dotted(version !== undefined && `v${version}`, activity?.backend, shadowMark(row))}
          </span>
          {place && <span class="muted place">{place}</span>}
        </th>
        <td>
          <StateMark state={state} />
        </td>
        {point ? (
          COLUMNS.map(({ title, show, alarms }) => (
            <td key={title} data-title={title} class={alarms?.(point) ? "number alarm" : "number"}>
              {show(point)}
            </td>
          ))
        ) : (
          <td colSpan={COLUMNS.length} class="blank" />
        )}
      </tr>
      {reason && (
        <tr class="reason">
          <td colSpan={COLUMNS.length + 2}>
            <p>
              {outlivesFailedLoad(row) && <b>The latest load failed, and this version still serves. </b>}
              {reason}
            </p>
          </td>
        </tr>
      )}
    </tbody>
  );
}
