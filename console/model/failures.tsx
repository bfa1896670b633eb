import type { JSX } from "preact";
import { fetchJson, modelPath } from "../api/client.ts";
import type { VersionActivity, VersionFailure } from "../api/documents.ts";
import { usePoll, useRefresh } from "../api/poll.ts";
import { counted, dotted, moment } from "../ui/format.ts";
import { Code, Panel } from "../ui/parts.tsx";

export function FailuresPanel({ activity }: { activity: VersionActivity }): JSX.Element {
  const path = `console/internal/${modelPath(activity.name)}/failures`;
  const polled = usePoll((signal) => fetchJson<VersionFailure[]>(path, signal), 10_000);
  useRefresh(polled, `${activity.generation} ${activity.failures} ${activity.listedFailures}`);
  const failures = polled.value?.filter(
    ({ namespace, version }) => namespace === activity.namespace && version === activity.version,
  );
  // From the same answer as the count in the heading, so that the two cannot disagree.
  const unlisted = activity.failures - activity.listedFailures;
  const isClean = activity.failures === 0 && !failures?.length;
  return (
    <Panel title="Recent failures">
      {isClean && <p class="empty">None since it was loaded.</p>}
      {!isClean && polled.error && <p class="muted">{polled.error.message}</p>}
      {failures?.map(({ code, message, count, atMs, requestId, xRequestId }) => (
        <details key={message} class="failure">
          <summary>
            <span class="gist">{gistOf(message)}</span>
            <span class="muted">
              {dotted(
                code,
                counted(count, "request"),
                moment(atMs),
                requestId && `id ${requestId}`,
                xRequestId && `x-request-id ${xRequestId}`,
              )}
            </span>
          </summary>
          <Code label="Message and traceback" tone="bad">
            {message}
          </Code>
        </details>
      ))}
      {unlisted > 0 && (
        <p class="muted">
          Not listed: {counted(unlisted, "earlier failure")}. A reload clears the messages, and only the
          latest are kept.
        </p>
      )}
    </Panel>
  );
}

/** The exception, without the words that every Python failure begins with. */
function gistOf(message: string): string {
  return (
    message.replace(/Failed to process the request\(s\) for model .*?, message: /, "").split("\n", 1)[0] ?? ""
  );
}
