/** Loads the present configuration, learns its answers, and decides what may change. */

import { join } from "node:path";
import { usableCores } from "../backends/cores.ts";
import { backendNamed } from "../backends/table.ts";
import type { ToolParts } from "../backends/tool.ts";
import { unlessAborted } from "../base/abort.ts";
import { counted } from "../base/counted.ts";
import type { Scope } from "../base/scope.ts";
import { invalid, quote } from "../base/status.ts";
import { isEnsemble } from "../config/tensor-specs.ts";
import type { InferRequest } from "../contract/inference.ts";
import { ModelInstanceGroup_Kind as Kind, type ModelConfig } from "../generated/model_config_pb.ts";
import { FAMILIES } from "../metrics/families.ts";
import { Rejection } from "./bench.ts";
import type { Budget } from "./budget.ts";
import { hasThreads, paddableInputs, settingsOf } from "./configure.ts";
import type { EngineInput } from "./engines/engine.ts";
import { whyNoEngine } from "./engines/table.ts";
import { madeUpRequests } from "./made-up.ts";
import type { Space } from "./moves.ts";
import type { TuneOptions } from "./options.ts";
import { LEAST_SAMPLES, Reference } from "./reference.ts";
import { recordedRequests, splitRequests } from "./requests.ts";
import type { Metrics } from "./scratch-server.ts";
import type { BenchParts } from "./server-bench.ts";
import { ServerSlot } from "./server-slot.ts";
import { inputsReaching } from "./step-inputs.ts";
import { refuseUntunable, type Subject, type WrittenModel } from "./subject.ts";
import { TunedModel } from "./tuned-model.ts";

export interface Prepared extends BenchParts {
  /** For each of the models. */
  readonly spaces: readonly Space[];
  readonly calibrationRequests: number;
}

export interface Surroundings {
  readonly budget: Budget;
  readonly tools: ToolParts;
  /** Takes the servers and the scratch folders. */
  readonly owned: Scope;
  /** For the report. */
  note(text: string): void;
}

/** Of the budget. */
const SHARE = { reference: 0.02, lossyReference: 0.03, variant: 0.25 };
/** Of an ensemble's time: a step that takes less is left alone. */
const HEAVY_SHARE = 0.2;
const LARGEST_BATCH = { cpu: 64, gpu: 256 };

export async function prepare(
  subject: Subject,
  options: TuneOptions,
  around: Surroundings,
): Promise<Prepared> {
  const { budget, tools, owned, note } = around;
  const { signal } = budget;
  const { name } = subject;
  const recorded =
    options.recording === undefined
      ? undefined
      : await recordedRequests(options.recording, name, (text) => note(`Warning: ${text}`), signal);
  const slots = [0, 1].map(() => owned.use(new ServerSlot(subject, options, tools.reaper))) as [
    ServerSlot,
    ServerSlot,
  ];
  tools.log.info(`loading ${quote(name)} as it is`);
  await budget.uncounted(() => slots[0].load([], signal));
  const { server } = slots[0];
  const configs = new Map<string, ModelConfig>();
  for (const each of subject.models.keys()) {
    configs.set(each, await unlessAborted(signal, server.config(each)));
    refuseUntunable(configs.get(each) as ModelConfig, each);
  }
  const entry = configs.get(name) as ModelConfig;
  checkOutputNames(options, entry);

  if (!recorded) {
    note(
      "The inputs are made up, so the speeds are a guide, and the check of the answers says little. " +
        `No padding is added${options.tolerances ? ", the tolerance is not used, and no other engine or precision is tried" : ""}. Give a --recording.`,
    );
  }
  const tolerances = recorded && options.tolerances;
  const requests = recorded ?? madeUpRequests(entry, options.shapes, note);
  const calibrates = tolerances && [...configs.values()].some((config) => !whyNoEngine(config));
  const { calibration, heldOut } = calibrates
    ? splitRequests(requests, entry.maxBatchSize > 0)
    : { calibration: [], heldOut: requests };
  const reference = new Reference(name, tolerances?.of);
  await reference.take(
    server,
    heldOut,
    (tolerances ? SHARE.lossyReference : SHARE.reference) * budget.totalSecs,
    signal,
  );
  if (reference.refusals.length > 0)
    note(
      `Left out: ${counted(reference.refusals.length, "request")} that failed. The first error: ${reference.refusals[0]}`,
    );
  // While each request has run alone, and so no batch counts more than once.
  const metrics = await server.metrics(signal);
  await findUnsteady(reference, slots[0], around);

  const cores = await usableCores();
  const models: TunedModel[] = [];
  const spaces: Space[] = [];
  for (const served of heavyModels([...configs.values()], metrics)) {
    const versions = await unlessAborted(signal, server.versions(served.name));
    const obstacle = whyNoEngine(served) ?? whyNoAccuracy(reference, versions);
    if (tolerances && obstacle && models.length === 0)
      note(`No other engine or precision is tried: ${obstacle}.`);
    let input: EngineInput | undefined;
    if (tolerances && !obstacle) {
      const reaching = [];
      const untilSecs = budget.nowSecs() + SHARE.reference * budget.totalSecs;
      for (const request of calibration) {
        if (budget.nowSecs() > untilSecs) break;
        reaching.push(await inputsReaching(served.name, name, request, configs, server, signal));
      }
      input = {
        model: {
          directory: join(subject.repository, served.name),
          version: versions[0] as number,
          config: served,
        },
        calibration: reaching.filter((inputs) => inputs !== undefined),
        scratch: owned.use(await tools.reaper.scratchFolder()).path,
        mayInstall: false, // `installEngines` has done that.
        tools,
      };
    }
    const model = new TunedModel(
      { ...(subject.models.get(served.name) as WrittenModel), served },
      input,
      SHARE.variant * budget.totalSecs,
    );
    models.push(model);
    const mayAddPadding = recorded !== undefined && (served !== entry || variesInShape(requests));
    spaces.push(spaceOf(model, cores, metrics, reference.unsteady.size === 0, mayAddPadding));
  }
  return { name, models, spaces, slots, reference, budget, calibrationRequests: calibration.length };
}

function checkOutputNames({ tolerances }: TuneOptions, { name, output }: ModelConfig): void {
  const stray = tolerances?.outputs.find((each) => !output.some((spec) => spec.name === each));
  if (stray === undefined) return;
  const names = output.map((spec) => quote(spec.name)).join(", ");
  throw invalid(`--tolerance names ${quote(stray)}, but the outputs of model ${quote(name)} are ${names}.`);
}

/** A model may sample, count its requests, or already mix the rows of a batch. */
async function findUnsteady(
  reference: Reference,
  { server }: ServerSlot,
  { budget, note }: Surroundings,
): Promise<void> {
  const tally = reference.newTally();
  try {
    await reference.replay(
      server,
      Math.max(reference.samples.length, LEAST_SAMPLES),
      LEAST_SAMPLES,
      tally,
      budget.signal,
    );
  } catch (error) {
    throw error instanceof Rejection
      ? invalid(`under load, with the present configuration, ${error.message}`)
      : error;
  }
  reference.noteUnsteady(tally);
  if (reference.unsteady.size === 0) return;
  note(
    `The present configuration does not repeat its own answers under load: ${tally.failure}. So the values of ` +
      `${[...reference.unsteady].map(quote).join(", ")} are not checked, and only instances and threads are tuned. ` +
      "With a --recording, a --tolerance that covers this lifts that.",
  );
}

function whyNoAccuracy({ unsteady, samples }: Reference, versions: readonly number[]): string | undefined {
  if (unsteady.size > 0) return "the present answers vary by more than the tolerance";
  if (samples.length < LEAST_SAMPLES)
    return `accuracy needs ${LEAST_SAMPLES} distinct requests besides those for calibration, and there is time or data for ${samples.length}`;
  return versions.length > 1 ? "several versions are served, and only one could be checked" : undefined;
}

/** Heaviest first. */
function heavyModels(configs: readonly ModelConfig[], metrics: Metrics): ModelConfig[] {
  const timed = configs
    .filter((config) => !isEnsemble(config))
    .map((config) => ({ config, us: metrics(FAMILIES.inferTotal.name, config.name) }))
    .sort((a, b) => b.us - a.us);
  const totalUs = timed.reduce((sum, { us }) => sum + us, 0);
  return timed.filter(({ us }, at) => at === 0 || us > HEAVY_SHARE * totalUs).map(({ config }) => config);
}

function variesInShape(requests: readonly InferRequest[]): boolean {
  return (
    new Set(
      requests.map(({ inputs }) =>
        inputs
          .map(({ shape }) => shape.slice(1))
          .sort()
          .join(" "),
      ),
    ).size > 1
  );
}

function spaceOf(
  model: TunedModel,
  cores: number,
  metrics: Metrics,
  isSteady: boolean,
  mayAddPadding: boolean,
): Space {
  const { served } = model.present;
  const { instances, threads, paddingPercent } = settingsOf(served);
  const onGpu = served.instanceGroup.some(({ kind }) => kind === Kind.GPU);
  const copies = served.backend === "onnxruntime" && threads <= 1 ? 1 : instances;
  const copyBytes = metrics(FAMILIES.modelMemory.name, served.name) / copies;
  // Code that was promised one row may read no more, and would then answer wrongly where clients now get an error.
  const leastRows = backendNamed(served.backend).joinsBatches ? 1 : 2;
  const batches = isSteady && served.maxBatchSize >= leastRows;
  return {
    cores,
    onGpu,
    setsInstances: served.instanceGroup.length === 1,
    setsThreads: hasThreads(served),
    // Two candidates are loaded at a time, and they grow under load.
    maxCopies: Math.max(copies, Math.floor(process.availableMemory() / 3 / copyBytes)),
    maxBatchSize: batches ? Math.max(served.maxBatchSize, LARGEST_BATCH[onGpu ? "gpu" : "cpu"]) : 0,
    pads: paddingPercent !== null || (mayAddPadding && paddableInputs(served).length > 0),
    engines: model.engines,
  };
}
