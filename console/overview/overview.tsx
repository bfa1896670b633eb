import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { liveInstances, memoryOf, sum } from "../data/rows.ts";
import type { Server } from "../data/server.ts";
import { amount, size } from "../ui/format.ts";
import { Facts, Panel } from "../ui/parts.tsx";
import { BusiestCharts } from "./busiest.tsx";
import { ModelTable } from "./table.tsx";

export function Overview({ server }: { server: Server }): JSX.Element {
  const { rows, history } = server;
  const [filter, setFilter] = useState("");
  const shown = rows.filter(({ name }) => name.toLowerCase().includes(filter.trim().toLowerCase()));
  const countOf = (some: typeof rows): number => new Set(some.map(({ name }) => name)).size;
  const search = (
    <input
      type="search"
      aria-label="Filter models"
      placeholder="Filter"
      value={filter}
      onInput={(event) => setFilter(event.currentTarget.value)}
    />
  );

  return (
    <>
      <div class="heading">
        <h1>Overview</h1>
        <Facts
          facts={{
            "Models ready": `${countOf(rows.filter(({ state }) => state === "Ready"))} of ${countOf(rows)}`,
            Instances: amount(sum(rows, ({ activity }) => liveInstances(activity))),
            "Model memory": size(sum(rows, ({ activity }) => memoryOf(activity)) || null),
            "Server memory": size(server.memoryBytes),
          }}
        />
      </div>
      <BusiestCharts rows={shown} history={history} />
      <Panel title="Models" aside={search}>
        {shown.length > 0 ? (
          <ModelTable rows={shown} history={history} />
        ) : (
          <p class="empty">{rows.length > 0 ? "No model has such a name." : "There are no models."}</p>
        )}
      </Panel>
    </>
  );
}
