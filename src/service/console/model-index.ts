import type { Catalog } from "../../lifecycle/catalog.ts";
import type { ModelEntry } from "../../lifecycle/entry.ts";
import { InstancePool } from "../../model/instances/pool.ts";
import type { IndexedModel } from "./documents.ts";
import { type GenerationIds, namespaceId } from "./ids.ts";

/** Every model that has been loaded, and every other among the `folders`. */
export function indexedModels(
  catalog: Catalog,
  folders: readonly Pick<ModelEntry, "name" | "namespace">[],
  ids: GenerationIds,
): IndexedModel[] {
  const known = catalog.all().filter((entry) => entry.states().length > 0);
  const others = folders.filter(
    ({ name, namespace }) =>
      !catalog.named(name).some((entry) => entry.namespace === namespace && entry.states().length > 0),
  );
  return [
    ...known.map((entry) => indexed(entry, ids)),
    ...others.map((folder) => ({ ...idOf(folder), failure: "", change: 0, versions: [] })),
  ];
}

function indexed(entry: ModelEntry, ids: GenerationIds): IndexedModel {
  const versions = entry.states().map(({ version, state, reason }) => {
    const generation = entry.serving.get(version ?? -1)?.generation;
    const runner = generation?.runner;
    return {
      version: version ?? null,
      state,
      reason,
      generation: generation ? ids.of(generation) : "",
      death: (runner instanceof InstancePool && runner.lastDeath) || null,
    };
  });
  return { ...idOf(entry), failure: entry.failure?.message ?? "", change: entry.lastChange, versions };
}

function idOf({
  name,
  namespace,
}: Pick<ModelEntry, "name" | "namespace">): Pick<IndexedModel, "name" | "namespace" | "repository"> {
  return { name, namespace: namespaceId(namespace), repository: namespace ?? "" };
}
