import type { JSX } from "preact";
import { liveInstances, memoryOf, type Row, STATES, sum } from "../data/rows.ts";
import type { Server } from "../data/server.ts";
import { SlowestPanel } from "../model/slowest.tsx";
import { overviewLink, type Place, replacePlace } from "../place.ts";
import { amount, size, UNKNOWN } from "../ui/format.ts";
import { Facts, Panel } from "../ui/parts.tsx";
import { BusiestCharts } from "./busiest.tsx";
import { ModelTable } from "./table.tsx";

interface OverviewProps {
  readonly server: Server;
  readonly place: Place;
  onKeysChanged(): void;
}

export function Overview({ server, place, onKeysChanged }: OverviewProps): JSX.Element {
  const { rows, history } = server;
  const named = rows.filter(({ name }) => name.toLowerCase().includes(place.filter.trim().toLowerCase()));
  const inState = (state: string): Row[] => named.filter((row) => state === "" || row.state === state);
  const shown = inState(place.state);
  const countOf = (some: readonly Row[]): number =>
    new Set(some.map((row) => `${row.namespace}/${row.name}`)).size;
  const ready = `${countOf(rows.filter(({ state }) => state === "Ready"))} of ${countOf(rows)}`;
  const narrow = (change: Partial<Place>): void => replacePlace(overviewLink({ ...place, ...change }));
  const states = STATES.filter((state) => state === place.state || rows.some((row) => row.state === state));
  const filters = (
    <div class="buttons">
      <fieldset class="choices" aria-label="Filter by state">
        {["", ...states].map((state) => (
          <button
            key={state}
            type="button"
            aria-pressed={state === place.state}
            onClick={() => narrow({ state })}
          >
            {state || "All"} <span class="muted">{amount(countOf(inState(state)))}</span>
          </button>
        ))}
      </fieldset>
      <input
        type="search"
        aria-label="Filter models"
        placeholder="Filter"
        value={place.filter}
        onInput={(event) => narrow({ filter: event.currentTarget.value })}
      />
    </div>
  );

  return (
    <>
      <div class="heading">
        <h1>Overview</h1>
        <Facts
          facts={{
            "Models ready": server.status === "away" ? UNKNOWN : ready,
            Instances: amount(sum(rows, ({ activity }) => liveInstances(activity))),
            "Model memory": size(sum(rows, ({ activity }) => memoryOf(activity)) || null),
            "Server memory": size(server.memoryBytes),
          }}
        />
      </div>
      <BusiestCharts rows={shown} history={history} />
      <Panel title="Models" aside={filters}>
        {shown.length > 0 && <ModelTable rows={shown} history={history} />}
        {shown.length === 0 && rows.length > 0 && <p class="empty">No model matches the filter.</p>}
        {server.gap ? (
          <p class="muted">{server.gap}</p>
        ) : (
          rows.length === 0 && <p class="empty">There are no models.</p>
        )}
      </Panel>
      {server.isAdmin && !server.hasList && <SlowestPanel onKeysChanged={onKeysChanged} />}
    </>
  );
}
