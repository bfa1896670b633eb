import type { JSX } from "preact";
import { liveInstances, memoryOf } from "../data/rows.ts";
import type { Server } from "../data/server.ts";
import { linkTo } from "../place.ts";
import { amount, size } from "../ui/format.ts";
import { Code, Facts, StateMark, TONES } from "../ui/parts.tsx";
import { Controls } from "./controls.tsx";
import { ServingVersion } from "./serving.tsx";

interface ModelPageProps {
  readonly server: Server;
  readonly name: string;
  /** By default, the highest version that is ready. */
  readonly wanted: number | undefined;
  onKeysChanged(): void;
}

export function ModelPage({ server, name, wanted, onKeysChanged }: ModelPageProps): JSX.Element {
  const rows = server.rows.filter((row) => row.name === name);
  const versions = rows.filter(({ version }) => version !== undefined);
  const row =
    versions.find(({ version }) => version === wanted) ??
    rows.find(({ state }) => state === "Ready") ??
    rows[0];
  const activity = row?.activity;
  // A load that failed before it had versions concerns them all.
  const reason = row?.reason || rows.find(({ version }) => version === undefined)?.reason;

  return (
    <>
      <a class="back" href="#models">
        All models
      </a>
      <div class="heading">
        <div class="title">
          <h1>{name}</h1>
          {row && <StateMark state={row.state} />}
          {versions.length > 0 && (
            <nav class="choices" aria-label="Versions">
              {versions.map(({ version }) => (
                <a key={version} href={linkTo(name, version)} aria-current={version === row?.version}>
                  v{version}
                </a>
              ))}
            </nav>
          )}
        </div>
        {activity && (
          <Facts
            facts={{
              Backend: activity.backend,
              Succeeded: amount(activity.successes),
              Failed: amount(activity.failures),
              ...(activity.instances.length > 0 && {
                Instances: amount(liveInstances(activity)),
                Restarts: amount(activity.restarts),
                Memory: size(memoryOf(activity)),
              }),
            }}
          />
        )}
        {row && server.isAdmin && (
          <Controls server={server} name={name} serves={rows.some((each) => each.activity)} />
        )}
      </div>
      {reason && (
        <Code label="Reason" tone={row?.state === "Ready" ? "busy" : row && TONES[row.state]}>
          {reason}
        </Code>
      )}
      {activity ? (
        <ServingVersion
          key={activity.version}
          server={server}
          activity={activity}
          onKeysChanged={onKeysChanged}
        />
      ) : (
        <p class="card empty">
          {row
            ? "Its charts, configuration and request form show once it is loaded."
            : "The server lists no such model."}
        </p>
      )}
    </>
  );
}
