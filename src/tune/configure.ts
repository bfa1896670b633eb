/** Between a model's configuration and its `Settings`. */
import { clone, create } from "@bufbuild/protobuf";
import { OWN_PARAMETERS, prefixOf } from "../config/own-parameters.ts";
import { paddingOf } from "../config/padding.ts";
import { stringParameter } from "../config/parameters.ts";
import { inputSpecs, isDecoupled, outputSpecs, type TensorSpec } from "../config/tensor-specs.ts";
import { cloneConfig, noteMaxBatchSize } from "../config/written-zero.ts";
import {
  type ModelConfig,
  type ModelDynamicBatching,
  ModelDynamicBatchingSchema,
  ModelInstanceGroupSchema,
} from "../generated/model_config_pb.ts";
import type { Variant } from "./engines/engine.ts";
import { setParameter, withThreads } from "./engines/threads.ts";
import type { Settings } from "./settings.ts";

/** A model as it is today. */
export interface PresentModel {
  /** Of its configuration's file. Empty if it has none. */
  readonly text: string;
  readonly written: ModelConfig;
  /** Completed, as a server shows it. */
  readonly served: ModelConfig;
}

/** The parameter for an instance's threads, and other names that it goes by. */
const THREAD_KEYS: ReadonlyMap<string, readonly [string, ...string[]]> = new Map([
  ["onnxruntime", ["intra_op_thread_count"]],
  ["openvino", ["INFERENCE_NUM_THREADS"]],
  ["pytorch", ["INTRA_OP_THREAD_COUNT", "NUM_THREADS"]],
  ["tensorflow", ["TF_NUM_INTRA_THREADS"]],
  ["fil", ["cpu_nthread"]],
]);

export function hasThreads({ backend }: ModelConfig): boolean {
  return THREAD_KEYS.has(backend);
}

function batchingOf({ schedulingChoice }: ModelConfig): ModelDynamicBatching | undefined {
  return schedulingChoice.case === "dynamicBatching" ? schedulingChoice.value : undefined;
}

export function settingsOf(served: ModelConfig): Settings {
  const instances = served.instanceGroup.reduce((sum, { count }) => sum + count, 0) || 1;
  const [written = 0] = (THREAD_KEYS.get(served.backend) ?? []).flatMap(
    (key) => Number(stringParameter(served, key)) || [],
  );
  const batching = batchingOf(served);
  return {
    model: served.name,
    engine: served.backend,
    instances,
    threads: Math.max(0, served.backend === "openvino" ? Math.ceil(written / instances) : written),
    batchSize: Math.max(1, ...(batching?.preferredBatchSize ?? [])),
    delayUs: Number(batching?.maxQueueDelayMicroseconds ?? 0),
    paddingPercent: paddingOf(served)?.maxPercent ?? null,
  };
}

/** The written configuration, with only those settings changed that differ from the present ones. */
export function configured(
  model: PresentModel,
  settings: Settings,
  variant: Variant | undefined,
): ModelConfig {
  const present = settingsOf(model.served);
  let config = variant ? variant.configure(spelledOut(model)) : cloneConfig(model.written);
  const isNewLayout = settings.instances !== present.instances || settings.threads !== present.threads;
  // A backend has its own defaults for both.
  if (variant || isNewLayout) {
    if (config.instanceGroup.length === 0) config.instanceGroup.push(create(ModelInstanceGroupSchema));
    const [group, other] = config.instanceGroup;
    if (group && !other) group.count = settings.instances;
    config = threaded(config, config.backend || model.served.backend, settings.threads);
  }
  const isNewPadding = settings.paddingPercent !== present.paddingPercent;
  if (settings.batchSize !== present.batchSize || settings.delayUs !== present.delayUs || isNewPadding) {
    const batching = clone(
      ModelDynamicBatchingSchema,
      batchingOf(config) ?? create(ModelDynamicBatchingSchema),
    );
    // Clients may send max_batch_size rows, so it is never lowered. A preferred size makes smaller batches.
    config.maxBatchSize = Math.max(model.served.maxBatchSize, settings.batchSize);
    if (settings.batchSize !== present.batchSize)
      batching.preferredBatchSize = settings.batchSize < config.maxBatchSize ? [settings.batchSize] : [];
    batching.maxQueueDelayMicroseconds = BigInt(settings.delayUs);
    config.schedulingChoice = { case: "dynamicBatching", value: batching };
  }
  if (isNewPadding) {
    if (present.paddingPercent === null) addPadding(config, model.served);
    setParameter(config, OWN_PARAMETERS.maxPaddingPercent, String(settings.paddingPercent));
  }
  return config;
}

/** Another file or backend might complete the configuration in another way. */
function spelledOut({ written, served }: PresentModel): ModelConfig {
  const config = cloneConfig(written);
  config.backend = served.backend;
  config.input = served.input;
  config.output = served.output;
  config.maxBatchSize = served.maxBatchSize;
  noteMaxBatchSize(config);
  if (batchingOf(served) && !batchingOf(config))
    config.schedulingChoice = { case: "dynamicBatching", value: create(ModelDynamicBatchingSchema) };
  return config;
}

function threaded(config: ModelConfig, backend: string, threads: number): ModelConfig {
  if (backend === "openvino") {
    const { parameters } = withThreads({ ...config, backend }, threads);
    return Object.assign(config, { parameters });
  }
  const keys = THREAD_KEYS.get(backend);
  for (const key of keys ?? []) delete config.parameters[key];
  if (keys && threads > 0) setParameter(config, keys[0], String(threads));
  return config;
}

export function paddableInputs(served: ModelConfig): TensorSpec[] {
  return inputSpecs(served).filter(
    ({ dims, ragged, datatype }) => dims.includes(-1) && !ragged && datatype !== "BYTES",
  );
}

/** A guess, which the check of the answers then judges: zeros, and outputs as long as the first input. */
function addPadding(config: ModelConfig, served: ModelConfig): void {
  const inputs = paddableInputs(served);
  for (const { name, datatype } of inputs)
    setParameter(config, prefixOf(OWN_PARAMETERS.pad) + name, datatype === "BOOL" ? "false" : "0");
  const source = inputs.find(({ optional }) => !optional)?.name ?? "";
  for (const { name, dims } of outputSpecs(served))
    if (dims.includes(-1)) setParameter(config, prefixOf(OWN_PARAMETERS.trim) + name, source);
}

/** Whether clients can send all that they could before, and get the same tensors. */
export function servesAlike(before: ModelConfig, after: ModelConfig): boolean {
  const faceOf = (config: ModelConfig): string =>
    JSON.stringify([
      isDecoupled(config),
      ...[inputSpecs(config), outputSpecs(config)].map((specs) =>
        specs.map(({ name, datatype, shape, optional, labelFile }) => [
          name,
          datatype,
          shape,
          optional,
          labelFile,
        ]),
      ),
    ]);
  return after.maxBatchSize >= before.maxBatchSize && faceOf(before) === faceOf(after);
}
