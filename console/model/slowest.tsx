import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { fetchJson, modelPath } from "../api/client.ts";
import type { SlowRequest, StepBreakdown } from "../api/documents.ts";
import { usePoll } from "../api/poll.ts";
import { counted, dotted, duration, moment, UNKNOWN } from "../ui/format.ts";
import { Panel } from "../ui/parts.tsx";
import { Problems } from "../ui/problems.tsx";

const FIRST_SHOWN = 5;
const MOST_SHOWN = 30;

/** In the order in which a request spends them. */
const PARTS = [
  { field: "upload_ms", label: "Upload", tone: "series-3" },
  { field: "load_ms", label: "Load", tone: "bad" },
  { field: "prepare_ms", label: "Prepare", tone: "idle" },
  { field: "queue_ms", label: "Queue", tone: "series-2" },
  { field: "model_ms", label: "Model", tone: "series-0" },
  { field: "paused_ms", label: "Paused", tone: "busy" },
  { field: "send_ms", label: "Send", tone: "series-1" },
] as const;

const ofMs = (ms: number | undefined): string => (ms === undefined ? UNKNOWN : duration(ms * 1000));
const modelOf = ({ model = "no model", version }: SlowRequest | StepBreakdown): string =>
  version ? `${model} v${version}` : model;

/** Of one model's versions, or without a `name` of all models. */
export function SlowestPanel({ name, onKeysChanged }: { name?: string; onKeysChanged(): void }): JSX.Element {
  const path = `v2/${name === undefined ? "" : `${modelPath(name)}/`}slow_requests`;
  const { value, error } = usePoll((signal) => fetchJson<{ requests: SlowRequest[] }>(path, signal), 5000);
  const [isLong, setLong] = useState(false);
  const requests = value?.requests.slice(0, isLong ? MOST_SHOWN : FIRST_SHOWN) ?? [];
  return (
    <Panel title="Slowest requests" aside={<span class="muted">Of the last 15 minutes</span>}>
      {error?.status !== 0 && <Problems errors={[error]} onKeysChanged={onKeysChanged} />}
      {value?.requests.length === 0 && <p class="empty">No client's request has ended in that time.</p>}
      {requests.map((request) => (
        <Slow
          key={`${request.time} ${request.request_id}`}
          request={request}
          longestMs={requests[0]?.duration_ms ?? 0}
        />
      ))}
      {value && value.requests.length > FIRST_SHOWN && (
        <div class="buttons">
          <button type="button" class="small" onClick={() => setLong(!isLong)}>
            {isLong ? "Show fewer" : "Show more"}
          </button>
        </div>
      )}
    </Panel>
  );
}

function Slow({ request, longestMs }: { request: SlowRequest; longestMs: number }): JSX.Element {
  const { request_id, id, key_name, outcome, protocol, time, steps, cache_hits, calls } = request;
  const parts = PARTS.map((part) => ({ ...part, ms: request[part.field] }));
  const largest = parts.reduce((most, part) => (part.ms > most.ms ? part : most));
  return (
    <details class="slow">
      <summary>
        <b>{ofMs(request.duration_ms)}</b> <span>{modelOf(request)}</span>{" "}
        {outcome !== "succeeded" && <span class="alarm">{outcome} </span>}
        <span class="muted">{dotted(`longest part: ${largest.label.toLowerCase()}`, moment(time))}</span>
        <span class="spent" aria-hidden="true">
          {parts.map(({ field, tone, ms }) => (
            <span key={field} class={tone} style={{ width: `${(100 * ms) / (longestMs || 1)}%` }} />
          ))}
        </span>
      </summary>
      <ul class="legend" aria-label="Breakdown">
        {parts.map(({ field, label, tone, ms }) => (
          <li key={field} class={tone}>
            <span>{label}</span> <b>{ofMs(ms)}</b>
          </li>
        ))}
      </ul>
      {steps && (
        <table>
          <thead>
            <tr>
              <th scope="col">Step</th>
              {["Start", "Load", "Queue", "Model"].map((title) => (
                <th key={title} scope="col" class="number">
                  {title}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>{stepRows(request, 0)}</tbody>
        </table>
      )}
      <p class="muted">
        {dotted(
          `x-request-id ${request_id}`,
          id && `id ${id}`,
          key_name && `key ${key_name}`,
          protocol === "grpc" ? "gRPC" : "HTTP",
          calls > 1 && counted(calls, "call"),
          !!cache_hits && counted(cache_hits, "cache hit"),
          request.steps_omitted && "further steps are left out",
        )}
      </p>
    </details>
  );
}

function stepRows({ steps = [] }: SlowRequest | StepBreakdown, depth: number): JSX.Element[] {
  return steps.flatMap((step) => [
    <tr>
      <th scope="row" style={{ paddingLeft: `${depth}em` }}>
        {modelOf(step)} {step.failed && <span class="alarm">failed </span>}
        <span class="muted">
          {dotted(
            step.calls > 1 && counted(step.calls, "call"),
            !!step.cache_hits && counted(step.cache_hits, "cache hit"),
          )}
        </span>
      </th>
      {[step.start_ms, step.load_ms, step.queue_ms, step.model_ms].map((ms) => (
        <td class="number">{ofMs(ms)}</td>
      ))}
    </tr>,
    ...stepRows(step, depth + 1),
  ]);
}
