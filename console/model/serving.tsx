import type { JSX } from "preact";
import { call, modelPath } from "../api/client.ts";
import type { ModelConfig, VersionActivity, WorkerDeath } from "../api/documents.ts";
import { usePoll, useRefresh } from "../api/poll.ts";
import { stepMeansUs } from "../data/history.ts";
import { parseExact } from "../data/json.ts";
import type { Server } from "../data/server.ts";
import { RequestPanel } from "../request/panel.tsx";
import { Problems } from "../ui/problems.tsx";
import { ModelCharts } from "./charts.tsx";
import { ConfigPanel } from "./config.tsx";
import { FailuresPanel } from "./failures.tsx";
import { GraphPanel } from "./graph.tsx";
import { InstancesPanel } from "./instances.tsx";

interface ServingProps {
  readonly server: Server;
  readonly activity: VersionActivity;
  readonly death: WorkerDeath | undefined;
  onKeysChanged(): void;
}

export function ServingVersion({ server, activity, death, onKeysChanged }: ServingProps): JSX.Element {
  const { name, namespace, version } = activity;
  // Polled, because a reload may change it.
  const polled = usePoll(async (signal) => {
    const answer = await call(
      `console/internal/${modelPath(name, version)}/config?namespace=${namespace}`,
      signal,
    );
    return parseExact(await answer.text()) as ModelConfig;
  }, 3000);
  useRefresh(polled, activity.generation);
  const { value: config, error } = polled;

  return (
    <>
      <ModelCharts history={server.history} activity={activity} />
      {server.status !== "away" && error?.status !== 404 && (
        <Problems errors={[error]} onKeysChanged={onKeysChanged} />
      )}
      {config?.ensemble_scheduling && (
        <GraphPanel config={config} activity={activity} meansUs={stepMeansUs(server.history, activity)} />
      )}
      {activity.sharesName ? (
        <p class="notice">
          Another namespace has a model of this name, so no request can name it. Try it through an ensemble in
          its repository.
        </p>
      ) : (
        config && <RequestPanel config={config} version={version} onKeysChanged={onKeysChanged} />
      )}
      <div class="columns uneven">
        <div class="stack">
          {server.isAdmin && <FailuresPanel activity={activity} />}
          {activity.instances.length > 0 && <InstancesPanel instances={activity.instances} death={death} />}
        </div>
        {config && <ConfigPanel config={config} />}
      </div>
    </>
  );
}
