import { backendNamed, findBackends } from "../backends/table.ts";
import { VLLM } from "../backends/vllm/descriptor.ts";
import { Scope } from "../base/scope.ts";
import { quote } from "../base/status.ts";
import { withDefaults } from "../config/defaults.ts";
import { gateOf } from "../config/gate.ts";
import { ignoredSettings } from "../config/ignored.ts";
import { validateConfig } from "../config/validate.ts";
import type { Backend, ModelSource } from "../contract/backend.ts";
import type { SchedulerHost } from "../contract/scheduler.ts";
import type { ModelFolder } from "../repository/folder.ts";
import { createScheduler } from "../scheduling/create.ts";
import { beginIdentity } from "./cache-identity.ts";
import { readChatTemplate } from "./chat-template.ts";
import { MutedMeter } from "./gate/muted-meter.ts";
import { Sample } from "./gate/sample.ts";
import { Borrowers, Generation, openMeter, openModelCache } from "./generation.ts";
import { Launcher } from "./instances/launcher.ts";
import { InstancePool } from "./instances/pool.ts";
import { readLabels } from "./labels.ts";
import { withinLoadLimit } from "./load-limit.ts";
import type { ModelId, ModelParts } from "./parts.ts";
import { describeVllm } from "./vllm.ts";

export interface ModelSetup extends Pick<ModelSource, "config" | "models"> {
  readonly id: ModelId;
  readonly folder: ModelFolder;
  /** The generation's own copy of what its instances read, if it has one. */
  readonly copy: ModelFolder | undefined;
  readonly backend: Backend;
  /** Whether the folder no longer holds what this load found. */
  filesChanged(): Promise<boolean>;
}

/**
 * Sets up a generation. Each thing is acquired after all that it needs, so teardown is this function read
 * from the bottom up, and a start that fails halfway unwinds by the same path.
 */
export async function startModel(
  { id, folder, copy, backend, config: given, models, filesChanged }: ModelSetup,
  parts: ModelParts,
  abort: AbortSignal,
): Promise<Generation<InstancePool>> {
  const { name, version } = id;
  const { directory } = folder;
  const startUs = parts.clock.nowUs();
  await using starting = new Scope();

  const served = copy ?? folder;
  starting.use(served.hold());
  const source = { name, version, directory: served.directory, original: directory, config: given, models };
  if (backend.install) await backend.install(source, abort);
  const identify = await beginIdentity(id, source, filesChanged, parts, abort);
  const prepared = starting.use(
    await withinLoadLimit(`model ${quote(name)}`, parts, abort, (signal) => backend.prepare(source, signal)),
  );
  const backends = await findBackends(parts.backendDirectory);
  const config = withDefaults(prepared.config, { name, versionEntries: [] }, backends);
  validateConfig(config);
  for (const { message } of ignoredSettings(config, backendNamed(config.backend)))
    parts.log.warn(`model ${quote(name)}: ${message}`);
  const labels = new Map([...(prepared.labels ?? []), ...(await readLabels(config, directory))]);
  const chatTemplate = await readChatTemplate(config, directory, version, { found: prepared.chat });

  // Before the instances, because they report until their last moment.
  const meter = starting.use(openMeter(id, config, parts));
  const gate = gateOf(config);
  const gating = gate && { sample: new Sample(gate, parts.clock), meter: new MutedMeter(meter) };
  const workMeter = gating?.meter ?? meter;

  const borrowers = new Borrowers();
  const host: SchedulerHost = {
    modelName: name,
    clock: parts.clock,
    maxQueuedCalls: parts.maxQueuedCalls,
    wake: () => pool.dispatcher.pump(),
    lease: () => borrowers.forSequence(),
  };
  const scheduler = await createScheduler(config, host, directory, workMeter);
  const launcher = new Launcher(prepared, { directory: served.directory, filesChanged }, parts);
  const pool = starting.use(new InstancePool(name, launcher, scheduler, workMeter, parts));
  (await pool.resize(config, abort)).commit();
  starting.use(
    meter.watch({
      pending: () => (gating?.meter.muted ? 0 : pool.dispatcher.pending()),
      pids: () => pool.pids(),
      memoryShares: () => pool.memoryShares(),
      executionAgeUs: () => pool.executionAgeUs(),
    }),
  );

  const identity = await identify(config, () => pool.mayBeMixed);
  const modelCache = openModelCache(config, identity, parts, starting);

  const language =
    config.backend === VLLM.name ? await describeVllm(config, directory, version, parts) : { chatTemplate };

  meter.loaded(parts.clock.nowUs() - startUs);
  return new Generation(
    {
      id,
      config,
      labels,
      ...language,
      meter,
      gating,
      identity,
      modelCache,
      runner: pool,
      borrowers,
      owned: starting.move(),
    },
    parts,
  );
}
