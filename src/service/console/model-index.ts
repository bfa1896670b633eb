import { ensembleSteps } from "../../config/tensor-specs.ts";
import type { Catalog } from "../../lifecycle/catalog.ts";
import type { ModelEntry } from "../../lifecycle/entry.ts";
import { InstancePool } from "../../model/instances/pool.ts";
import type { IndexedModel, MissingStep } from "./documents.ts";
import { type GenerationIds, namespaceId } from "./ids.ts";

const NEVER_LOADED = { failure: "", change: 0, shadow: null, missingSteps: [], versions: [] };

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
    ...known.map((entry) => indexed(catalog, entry, ids)),
    ...others.map((folder) => ({ ...idOf(folder), ...NEVER_LOADED })),
  ];
}

function indexed(catalog: Catalog, entry: ModelEntry, ids: GenerationIds): IndexedModel {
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
  return {
    ...idOf(entry),
    failure: entry.failure?.message ?? "",
    change: entry.lastChange,
    shadow: entry.rollout.settings.shadow?.version ?? null,
    missingSteps: missingSteps(catalog, entry),
    versions,
  };
}

/** `above` are the ensembles that led here. */
function missingSteps(catalog: Catalog, entry: ModelEntry, above: readonly ModelEntry[] = []): MissingStep[] {
  if (!entry.definition || above.includes(entry)) return [];
  const missing = new Map<string, MissingStep>();
  for (const { modelName: name, modelVersion } of ensembleSteps(entry.definition.config)) {
    const version = modelVersion < 0 ? null : Number(modelVersion);
    const key = `${name}/${version}`;
    if (missing.has(key)) continue;
    const named = catalog.named(name);
    const present = named.filter(({ isDormant }) => !isDormant);
    const candidates = present.length > 0 ? present : named;
    const step = candidates.find(({ namespace }) => namespace === entry.namespace) ?? candidates[0];
    if (version === null ? step?.latest : step?.serving.has(version)) continue;
    const below = step ? missingSteps(catalog, step, [...above, entry]) : [];
    const hasFailed = below.length > 0 ? below.some((each) => each.hasFailed) : step?.failure !== undefined;
    missing.set(key, { name, version, hasFailed });
  }
  return [...missing.values()];
}

function idOf({
  name,
  namespace,
}: Pick<ModelEntry, "name" | "namespace">): Pick<IndexedModel, "name" | "namespace" | "repository"> {
  return { name, namespace: namespaceId(namespace), repository: namespace ?? "" };
}
