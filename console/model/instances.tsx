import type { JSX } from "preact";
import type { InstanceActivity, WorkerDeath } from "../api/documents.ts";
import { dotted, moment, size } from "../ui/format.ts";
import { Code, Panel } from "../ui/parts.tsx";

interface InstancesProps {
  readonly instances: readonly InstanceActivity[];
  readonly death: WorkerDeath | undefined;
}

export function InstancesPanel({ instances, death }: InstancesProps): JSX.Element {
  return (
    <Panel title="Instances">
      <table>
        <thead>
          <tr>
            <th scope="col">Name</th>
            <th scope="col">Device</th>
            <th scope="col" class="number">
              Process
            </th>
            <th scope="col" class="number">
              Memory
            </th>
          </tr>
        </thead>
        <tbody>
          {instances.map(({ name, device, pid, memoryBytes }) => (
            <tr key={`${device}/${name}`}>
              <th scope="row">{name}</th>
              <td>{device === "MODEL" ? "The model's choice" : device}</td>
              <td class={pid === null ? "number alarm" : "number"}>{pid ?? "Restarting"}</td>
              <td class="number">{size(memoryBytes)}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {death && (
        <>
          <h3>
            Last death of a worker <span class="muted">{dotted(death.instance, moment(death.atMs))}</span>
          </h3>
          <Code label="Cause of death" tone="bad">
            {death.cause}
          </Code>
        </>
      )}
    </Panel>
  );
}
