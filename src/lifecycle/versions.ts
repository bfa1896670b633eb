import { findBackend } from "../backends/table.ts";
import { Scope } from "../base/scope.ts";
import { messageOf, quote, StatusError } from "../base/status.ts";
import { withInstanceGroups } from "../config/instances.ts";
import { isRolloutParameter, rolloutOf, rolloutVersions } from "../config/rollout.ts";
import type { Backend } from "../contract/backend.ts";
import type { Models } from "../contract/models.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { putOnTrial } from "../model/gate/trial.ts";
import type { Generation } from "../model/generation.ts";
import { InstancePool } from "../model/instances/pool.ts";
import { withinLoadLimit } from "../model/load-limit.ts";
import { allOrNone, type Staged } from "../model/staged.ts";
import { startModel } from "../model/start.ts";
import type { Snapshot } from "../repository/store.ts";
import type { ModelEntry, ServingVersion } from "./entry.ts";
import { generationKey } from "./keys.ts";
import type { LifecycleParts } from "./parts.ts";
import { type FailedShadow, type LateShadow, stageShadow, withOwnWorker } from "./rollout/stage-shadow.ts";

/** A version that is ready to serve. */
export interface StagedVersion extends Staged, ServingVersion {
  readonly isNew: boolean;
}

export type StagedOrShadow = StagedVersion | FailedShadow | LateShadow<StagedVersion>;

/** As in `LoaderHost`. A shadow stops at the earlier of the two. */
interface Stops {
  readonly closed: AbortSignal;
  readonly abandoned: AbortSignal;
}

interface Load {
  readonly entry: ModelEntry;
  readonly snapshot: Snapshot;
  readonly models: Models;
  readonly backend: Backend;
  /** The snapshot's, with its instance groups filled in. */
  readonly config: ModelConfig;
}

/** Builds, beside what serves, all that a snapshot asks for: every version, or none. Only a shadow may fail alone. */
export function stageVersions(
  entry: ModelEntry,
  snapshot: Snapshot,
  models: Models,
  parts: LifecycleParts,
  stops: Stops,
): Promise<StagedOrShadow[]> {
  const written = snapshot.config;
  return parts.devices.choose(written, async (devices) => {
    const backend = await parts.backend(written.backend);
    const traits = await findBackend(written.backend, parts.backendDirectory);
    const config = withInstanceGroups(written, traits, devices);
    const staged = await stageAll({ entry, snapshot, models, backend, config }, parts, stops);
    parts.devices.report(config);
    return staged;
  });
}

function stageAll(
  { entry, snapshot, models, backend, config: given }: Load,
  parts: LifecycleParts,
  { closed, abandoned }: Stops,
): Promise<StagedOrShadow[]> {
  const { shadow } = rolloutOf(given);

  async function start(version: number, abort: AbortSignal): Promise<Generation<InstancePool>> {
    const config = version === shadow?.version ? withOwnWorker(given) : given;
    const { folder } = snapshot;
    const id = { name: entry.name, version, namespace: entry.namespace };
    const source = { directory: folder.directory, version, config };
    await using copy = folder.isCopy
      ? undefined
      : await withinLoadLimit(`model ${quote(entry.name)}`, parts, abort, (signal) =>
          parts.copyFiles(source, signal),
        );
    const filesChanged = async (): Promise<boolean> => !copy && snapshot.hasChanged(version);
    try {
      return await startModel({ id, folder, copy, backend, config, models, filesChanged }, parts, abort);
    } catch (error) {
      // The copy is about to go, and the user knows the files by their place in the repository.
      if (copy && error instanceof Error)
        error.message = error.message.replaceAll(copy.directory, () => folder.directory);
      throw error;
    }
  }

  async function stage(version: number, filesDigest: string, abort: AbortSignal): Promise<StagedVersion> {
    const key = generationKey(given, filesDigest);
    const current = entry.serving.get(version);
    const runner = current?.generation.runner;
    // A shadow has passed no gate, and a trial needs a generation that nothing else uses.
    const isPromoted = version !== shadow?.version && entry.rollout.shadow?.generation.version === version;
    const needsTrial = isPromoted && current?.generation.gating !== undefined;
    if (current?.key === key && runner instanceof InstancePool && !runner.caveat && !needsTrial) {
      return keep(current, runner, given, abort);
    }
    const generation = await start(version, abort);
    try {
      const predecessor = predecessorOf(entry, snapshot, version);
      // A shadow answers nobody.
      if (version !== shadow?.version)
        await putOnTrial(generation, predecessor, snapshot.folder.directory, parts, abort);
    } catch (error) {
      await generation[Symbol.asyncDispose]();
      throw error;
    }
    return adopt(generation, key);
  }

  const live = [...snapshot.versions]
    .filter(([version]) => version !== shadow?.version)
    .map(([version, filesDigest]) =>
      stage(version, filesDigest, abandoned).catch((error: unknown) => {
        throw new StatusError("INVALID_ARG", `version ${version}: ${messageOf(error)}`, { cause: error });
      }),
    );
  if (!shadow) return allOrNone(live);
  const filesDigest = snapshot.versions.get(shadow.version) as string;
  const shadowStart = {
    settings: shadow,
    isKept: entry.serving.get(shadow.version)?.key === generationKey(given, filesDigest),
    async stage(stop: AbortSignal): Promise<StagedVersion> {
      await using _folder = snapshot.folder.share(); // It may outlast the load.
      return await stage(shadow.version, filesDigest, stop);
    },
  };
  return allOrNone([...live, stageShadow(shadowStart, live, parts.clock, closed)]);
}

/**
 * The generation whose requests would go to a new one. A return to a lower version takes over from none, and nor
 * does a shadow.
 */
function predecessorOf(
  { serving, rollout }: ModelEntry,
  { versions, config }: Snapshot,
  version: number,
): Generation | undefined {
  const { live, shadow } = rolloutVersions(config);
  if (version === shadow) return undefined;
  const same = serving.get(version)?.generation;
  if (same && same !== rollout.shadow?.generation) return same;
  const { main } = rollout;
  const highest = [...versions.keys()].findLast((each) => each !== shadow);
  return main && version > main.version && (version === highest || live.includes(version)) ? main : undefined;
}

function adopt(generation: Generation, key: string): StagedVersion {
  let committed = false;
  return {
    generation,
    key,
    isNew: true,
    commit: () => {
      committed = true;
    },
    [Symbol.asyncDispose]: async () => {
      if (!committed) await generation[Symbol.asyncDispose]();
    },
  };
}

async function keep(
  { generation, key }: ServingVersion,
  pool: InstancePool,
  { instanceGroup, versionPolicy, parameters: given }: ModelConfig,
  abort: AbortSignal,
): Promise<StagedVersion> {
  const parameters = Object.fromEntries([
    ...Object.entries(generation.config.parameters).filter(([key]) => !isRolloutParameter(key)),
    ...Object.entries(given).filter(([key]) => isRolloutParameter(key)),
  ]);
  const config = { ...generation.config, instanceGroup, versionPolicy, parameters };
  await using staging = new Scope();
  // Shutdown may retire the generation meanwhile, and the new instances must end before it does.
  const lease = staging.use(generation.borrowers.all.take());
  const resize = staging.use(await pool.resize(config, abort));
  const owned = staging.move();
  return {
    generation,
    key,
    isNew: false,
    commit: () => {
      generation.config = config;
      resize.commit();
      lease[Symbol.dispose]();
    },
    [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
  };
}
