import type { JSX } from "preact";
import { call, modelPath } from "../api/client.ts";
import type { ModelConfig, VersionActivity } from "../api/documents.ts";
import { usePoll } from "../api/poll.ts";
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
  onKeysChanged(): void;
}

export function ServingVersion({ server, activity, onKeysChanged }: ServingProps): JSX.Element {
  const { name, version } = activity;
  // Polled, because a reload may change it.
  const { value: config, error } = usePoll(async (signal) => {
    const answer = await call(`console/internal/${modelPath(name, version)}/config`, signal);
    return parseExact(await answer.text()) as ModelConfig;
  }, 3000);

  return (
    <>
      <ModelCharts history={server.history} activity={activity} />
      {server.live && <Problems errors={[error]} onKeysChanged={onKeysChanged} />}
      {config?.ensemble_scheduling && (
        <GraphPanel config={config} activity={activity} meansUs={stepMeansUs(server.history, activity)} />
      )}
      {config && <RequestPanel config={config} version={version} onKeysChanged={onKeysChanged} />}
      <div class="columns uneven">
        <div class="stack">
          {server.isAdmin && <FailuresPanel name={name} version={version} />}
          {activity.instances.length > 0 && <InstancesPanel instances={activity.instances} />}
        </div>
        {config && <ConfigPanel config={config} />}
      </div>
    </>
  );
}
