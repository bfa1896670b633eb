import type { JSX } from "preact";
import type { InstanceActivity } from "../api/documents.ts";
import { size } from "../ui/format.ts";
import { Panel } from "../ui/parts.tsx";

export function InstancesPanel({ instances }: { instances: readonly InstanceActivity[] }): JSX.Element {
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
              <td>{device}</td>
              <td class={pid === null ? "number alarm" : "number"}>{pid ?? "Restarting"}</td>
              <td class="number">{size(memoryBytes)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </Panel>
  );
}
