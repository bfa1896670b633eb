import type { JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { ModelId } from "../api/documents.ts";
import { liveInstances, memoryOf, outlivesFailedLoad, type Row } from "../data/rows.ts";
import type { Server } from "../data/server.ts";
import { ModelTable } from "../overview/table.tsx";
import { linkTo, replacePlace } from "../place.ts";
import { amount, size, versionList } from "../ui/format.ts";
import { Code, Facts, Panel, StateMark, TONES } from "../ui/parts.tsx";
import { Controls } from "./controls.tsx";
import { ServingVersion } from "./serving.tsx";
import { SlowestPanel } from "./slowest.tsx";
import { Traffic } from "./traffic.tsx";

interface ModelPageProps {
  readonly server: Server;
  /** A link may leave the namespace out. */
  readonly model: ModelId;
  /** By default, the version that speaks for the model. */
  readonly wanted: number | undefined;
  /** The link to the overview, as it was left. */
  readonly back: string;
  onKeysChanged(): void;
}

export function ModelPage({ back, ...props }: ModelPageProps): JSX.Element {
  const { server, model } = props;
  const rows = server.rows.filter(
    ({ name, namespace }) => name === model.name && (model.namespace === "" || namespace === model.namespace),
  );
  const isOneModel = new Set(rows.map(({ namespace }) => namespace)).size === 1;
  return (
    <>
      <a class="back" href={back}>
        All models
      </a>
      {isOneModel ? <Model rows={rows} {...props} /> : <h1>{model.name}</h1>}
      {rows.length === 0 && <p class="card empty">{server.gap ?? "The server lists no such model."}</p>}
      {rows.length > 0 && !isOneModel && (
        <Panel title="Several namespaces have a model of this name">
          <ModelTable rows={rows} history={server.history} />
        </Panel>
      )}
    </>
  );
}

/** `rows` are those of one model, and there is at least one. */
function Model({
  server,
  model,
  rows,
  wanted,
  onKeysChanged,
}: Omit<ModelPageProps, "back"> & { readonly rows: readonly Row[] }): JSX.Element {
  const versions = rows.filter(({ version }) => version !== undefined);
  const serving = rows.flatMap(({ activity }) => activity ?? []);
  const main = rows.find(({ activity }) => activity?.isMain) ?? rows.find(({ activity }) => activity);
  const asked = versions.find(({ version }) => version === wanted);

  // When another version takes the place of the one on show, the page follows.
  const watched = useRef<number | undefined>(undefined);
  const isReplaced = wanted !== undefined && wanted === watched.current && !asked?.activity && !!main;
  useLayoutEffect(() => {
    if (isReplaced) replacePlace(linkTo(model));
    if (asked?.activity || wanted !== watched.current) watched.current = asked?.activity?.version;
  });
  const row = (isReplaced ? main : asked) ?? main ?? (rows[0] as Row);
  const { name, activity } = row;
  // A load that failed before it had versions concerns them all.
  const reason = row.reason || rows.find(({ version }) => version === undefined)?.reason;
  const survivors = rows.filter(outlivesFailedLoad).map(({ version }) => version);
  const isReachable = !serving.some(({ sharesName }) => sharesName);

  return (
    <>
      <div class="heading">
        <div class="title">
          <h1>{name}</h1>
          <StateMark state={row.state} />
          {versions.length > 0 && (
            <nav class="choices" aria-label="Versions">
              {versions.map(({ version }) => (
                <a key={version} href={linkTo(model, version)} aria-current={version === row.version}>
                  v{version}
                </a>
              ))}
            </nav>
          )}
          {row.place && <span class="muted place">{row.place}</span>}
        </div>
        {activity && (
          <Facts
            facts={{
              Backend: activity.backend,
              Succeeded: amount(activity.successes),
              Failed: amount(activity.failures),
              ...(activity.cancellations > 0 && { Cancelled: amount(activity.cancellations) }),
              ...(activity.instances.length > 0 && {
                Instances: amount(liveInstances(activity)),
                Restarts: amount(activity.restarts),
                Memory: size(memoryOf(activity)),
              }),
            }}
          />
        )}
        {server.isAdmin && (
          <Controls
            server={server}
            model={row}
            rows={rows}
            onLoaded={(now) => {
              if (wanted !== undefined && !now.includes(wanted)) replacePlace(linkTo(model));
            }}
          />
        )}
      </div>
      {survivors.length > 0 && (
        <p class="notice busy" role="alert">
          The latest load failed. What was loaded before still serves: {versionList(survivors)}.
        </p>
      )}
      {main && wanted !== undefined && !asked?.activity && !isReplaced && (
        <p class="notice">
          v{wanted} does not serve. Requests that name no version go to{" "}
          <a href={linkTo(model, main.version)}>v{main.version}</a>
          {serving.length > 1 && " or are split"}.
        </p>
      )}
      {reason && (
        <Code label="Reason" tone={row.state === "Ready" ? "busy" : TONES[row.state]}>
          {reason}
        </Code>
      )}
      {main && isReachable && <Traffic server={server} versions={serving} onKeysChanged={onKeysChanged} />}
      {activity ? (
        <ServingVersion
          key={activity.version}
          server={server}
          activity={activity}
          death={row.death}
          onKeysChanged={onKeysChanged}
        />
      ) : (
        <p class="card empty">Its charts, configuration and request form show once it is loaded.</p>
      )}
      {server.isAdmin && !row.place && <SlowestPanel name={name} onKeysChanged={onKeysChanged} />}
    </>
  );
}
