import type { JSX } from "preact";
import type { ShadowReport } from "../api/documents.ts";
import { amount, counted, dotted, moment } from "../ui/format.ts";
import { Facts, Panel } from "../ui/parts.tsx";

export function ShadowPanel({ shadow }: { shadow: ShadowReport }): JSX.Element {
  const { version, reason, shortfall, differences } = shadow;
  const { same, different, failed, shed, uncompared } = shadow.requests;
  return (
    <Panel
      title="Shadow"
      aside={<span class="muted">v{version}'s answers to copies of requests, beside the live ones</span>}
    >
      {reason && <p class="notice busy">It gets no copies, because {reason}</p>}
      <Facts
        facts={{
          Same: amount(same),
          Different: amount(different),
          Failed: amount(failed),
          Shed: amount(shed),
          "Not compared": amount(uncompared),
        }}
      />
      {shortfall && <p class="notice bad">{shortfall}</p>}
      {differences.length > 0 && (
        <ul class="differences" aria-label="Differences">
          {differences.map(({ what, count, time, live_version, request_id }) => (
            <li key={`${live_version} ${what}`} class="failure">
              <span class="gist">{what}</span>
              <span class="muted">
                {dotted(
                  counted(count, "request"),
                  `against v${live_version}`,
                  moment(time),
                  request_id && `x-request-id ${request_id}`,
                )}
              </span>
            </li>
          ))}
        </ul>
      )}
    </Panel>
  );
}
