import type { JSX } from "preact";
import { fetchJson, modelPath } from "../api/client.ts";
import type { VersionFailure } from "../api/documents.ts";
import { usePoll } from "../api/poll.ts";
import { counted } from "../ui/format.ts";
import { Code, Panel } from "../ui/parts.tsx";

export function FailuresPanel({ name, version }: { name: string; version: number }): JSX.Element {
  const path = `console/internal/${modelPath(name)}/failures`;
  const { value, error } = usePoll((signal) => fetchJson<VersionFailure[]>(path, signal), 2000);
  const failures = value?.filter((failure) => failure.version === version);
  return (
    <Panel title="Recent failures">
      {!failures?.length && <p class="empty">{failures ? "None since it was loaded." : error?.message}</p>}
      {failures?.map(({ code, message, count, atMs, requestId, xRequestId }) => (
        <details key={message} class="failure">
          <summary>
            <span class="gist">{gistOf(message)}</span>
            <span class="muted">
              {[
                code,
                counted(count, "request"),
                new Date(atMs).toLocaleString(),
                requestId && `id ${requestId}`,
                xRequestId && `x-request-id ${xRequestId}`,
              ]
                .filter(Boolean)
                .join(" · ")}
            </span>
          </summary>
          <Code label="Message and traceback" tone="bad">
            {message}
          </Code>
        </details>
      ))}
    </Panel>
  );
}

/** The exception, without the words that every Python failure begins with. */
function gistOf(message: string): string {
  return (
    message.replace(/Failed to process the request\(s\) for model .*?, message: /, "").split("\n", 1)[0] ?? ""
  );
}
