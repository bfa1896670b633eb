import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { fetchJson, modelPath, request, toApiError } from "../api/client.ts";
import type { TrafficReport, VersionActivity } from "../api/documents.ts";
import { usePoll, useRefresh } from "../api/poll.ts";
import type { Server } from "../data/server.ts";
import { Panel } from "../ui/parts.tsx";
import { Problems } from "../ui/problems.tsx";
import { ShadowPanel } from "./shadow.tsx";
import { SideBySide } from "./versions.tsx";

interface TrafficProps {
  readonly server: Server;
  /** All of one model that serve. There is at least one. */
  readonly versions: readonly VersionActivity[];
  onKeysChanged(): void;
}

const TITLE = "Versions side by side";

/** Any key sees how the versions fare. Shares and the shadow are for an admin key. */
export function Traffic(props: TrafficProps): JSX.Element | null {
  const { server, versions } = props;
  // An ensemble's versions all have the same steps, so it cannot be split.
  if (server.isAdmin && versions[0]?.steps.length === 0) return <Rollout {...props} />;
  if (versions.length < 2) return null;
  return (
    <Panel title={TITLE}>
      <SideBySide history={server.history} versions={versions} />
    </Panel>
  );
}

function Rollout({ server, versions, onKeysChanged }: TrafficProps): JSX.Element {
  const { name } = versions[0] as VersionActivity;
  const path = `v2/${modelPath(name)}/traffic`;
  const polled = usePoll((signal) => fetchJson<TrafficReport>(path, signal), 2000);
  useRefresh(polled, versions.map(({ generation }) => generation).join());
  const [isChanging, setChanging] = useState(false);
  const [failure, setFailure] = useState<{ text: string; override: string | null } | undefined>(undefined);
  const { value: report, error } = polled;

  async function change(question: string, init: RequestInit): Promise<void> {
    if (isChanging || !confirm(question)) return;
    setChanging(true);
    const refusal = await request(path, init).then(() => undefined, toApiError);
    const [after] = await Promise.all([polled.refresh(), server.refresh()]);
    setFailure(refusal && { text: refusal.message, override: (after ?? report)?.override ?? null });
    setChanging(false);
  }

  function buttonFor(version: number, { versions: shares, shadow }: TrafficReport): JSX.Element | null {
    if (shadow?.version === String(version)) return null;
    const others = shares.filter((each) => each.percent > 0 && Number(each.version) !== version);
    const label = others.some((each) => Number(each.version) > version)
      ? `Roll back to v${version}`
      : `Send all to v${version}`;
    const question = `Send v${version} of ${name} all requests that name no version? It takes effect at once, on this server only.`;
    const init = { method: "POST", body: JSON.stringify({ traffic: `${version}:100` }) };
    // It stays once it has been used, so that the keyboard's focus does.
    return (
      <button
        type="button"
        aria-disabled={isChanging || others.length === 0}
        onClick={() => others.length > 0 && change(question, init)}
      >
        {label}
      </button>
    );
  }

  const configured = report?.configured ?? "the highest version";
  const sticky = report?.sticky_header && (
    <span class="muted">Chosen by the header {report.sticky_header}</span>
  );
  return (
    <>
      {(versions.length > 1 || report?.override) && (
        <Panel title={TITLE} aside={sticky}>
          {error?.status !== 0 && <Problems errors={[error]} onKeysChanged={onKeysChanged} />}
          {failure && failure.override === report?.override && (
            <p class="notice bad" role="alert">
              {failure.text}
            </p>
          )}
          {report?.override && (
            <div class="notice busy secret">
              <p role="alert">
                An override sets the shares to {report.override}, in place of the configuration's:{" "}
                {configured}.{" "}
                {report.override_survives_restart
                  ? "It outlasts a restart."
                  : "A restart ends it, so correct config.pbtxt too."}
              </p>
              <button
                type="button"
                aria-disabled={isChanging}
                onClick={() =>
                  change(`Clear the override of ${name}? Its traffic goes back to ${configured}.`, {
                    method: "DELETE",
                  })
                }
              >
                Clear the override
              </button>
            </div>
          )}
          <SideBySide
            history={server.history}
            versions={versions}
            report={report}
            action={(version) => report && buttonFor(version, report)}
          />
        </Panel>
      )}
      {report?.shadow && <ShadowPanel shadow={report.shadow} />}
    </>
  );
}
