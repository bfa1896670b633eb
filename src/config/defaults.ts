import { clone, create } from "@bufbuild/protobuf";
import { quote } from "../base/status.ts";
import {
  type ModelConfig,
  ModelConfigSchema,
  ModelOptimizationPolicy_PinnedMemoryBufferSchema,
  ModelOptimizationPolicySchema,
  ModelVersionPolicySchema,
} from "../generated/model_config_pb.ts";
import { sourceProblems } from "./checks/source.ts";
import { MODEL_FORMATS, type ModelFormat, PYTHON_FILE } from "./formats.ts";
import { type Problem, refuseAny } from "./problems.ts";
import { isEnsemble } from "./tensor-specs.ts";

export interface ModelFolder {
  readonly name: string;
  /** What one of its version folders holds. */
  readonly versionEntries: readonly { readonly name: string; readonly isDirectory: boolean }[];
}

const SEQUENCE_IDLE_US = 1_000_000n;

/**
 * A copy with Triton's defaults. Applying it again changes nothing. It throws for whatever must be
 * refused before a backend opens the model's files.
 */
export function withDefaults(given: ModelConfig, folder: ModelFolder): ModelConfig {
  const config = withDefaultsUnchecked(given, folder);
  refuseAny(folder.name, [...nameProblems(config, folder), ...sourceProblems(config)]);
  return config;
}

export function withDefaultsUnchecked(given: ModelConfig, folder: ModelFolder): ModelConfig {
  const config = clone(ModelConfigSchema, given);
  config.name ||= folder.name;
  if (!isEnsemble(config)) {
    fillBackend(config, folder);
    fillOptimization(config);
  }
  config.versionPolicy ??= create(ModelVersionPolicySchema, {
    policyChoice: { case: "latest", value: { numVersions: 1 } },
  });
  fillScheduling(config);
  return config;
}

export function nameProblems({ name }: ModelConfig, folder: ModelFolder): Problem[] {
  if (name === folder.name) return [];
  const message =
    `unexpected directory name ${quote(folder.name)} for model ${quote(name)}, directory name must equal ` +
    "model name. Rename the folder, or remove 'name'.";
  return [{ path: "name", message }];
}

function fillBackend(config: ModelConfig, folder: ModelFolder): void {
  const format = findFormat(config, folder);
  if (!format) return;
  config.backend ||= format.backend;
  config.platform ||= format.platform;
  config.defaultModelFilename ||= isPyTorchClass(config, folder) ? PYTHON_FILE : format.filename;
}

/** A PyTorch model may be a class in model.py. A model.pt beside it holds its weights if `runtime` says so. */
function isPyTorchClass({ backend, runtime }: ModelConfig, { versionEntries }: ModelFolder): boolean {
  const has = (file: string): boolean => versionEntries.some(({ name }) => name === file);
  return backend === "pytorch" && has(PYTHON_FILE) && (runtime === PYTHON_FILE || !has("model.pt"));
}

function findFormat(config: ModelConfig, folder: ModelFolder): ModelFormat | undefined {
  const { backend, platform, defaultModelFilename } = config;
  const formats = MODEL_FORMATS.filter((format) => backend === "" || format.backend === backend);
  const named =
    formats.find((format) => platform !== "" && format.platform === platform) ??
    formats.find((format) => format.filename === defaultModelFilename);
  if (named) return named;
  const present = formats.find((format) => isPresent(format, folder));
  if (backend !== "") return present ?? formats[0];
  if (platform !== "" || defaultModelFilename !== "") return undefined;
  return present ?? formatFromName(folder.name);
}

function isPresent(format: ModelFormat, { versionEntries }: ModelFolder): boolean {
  return versionEntries.some(
    ({ name, isDirectory }) =>
      name === format.filename && isDirectory === (format.isDirectory ?? isDirectory),
  );
}

/** A model called `x.abacus` is the file `model.abacus` of the backend `abacus`. */
function formatFromName(model: string): ModelFormat | undefined {
  const dot = model.indexOf(".");
  const backend = dot < 0 ? "" : model.slice(dot + 1);
  if (backend === "") return undefined;
  const platform = MODEL_FORMATS.find((format) => format.backend === backend)?.platform ?? "";
  return { backend, platform, filename: `model.${backend}` };
}

function fillOptimization(config: ModelConfig): void {
  config.optimization ??= create(ModelOptimizationPolicySchema);
  for (const side of ["inputPinnedMemory", "outputPinnedMemory"] as const) {
    config.optimization[side] ??= create(ModelOptimizationPolicy_PinnedMemoryBufferSchema, { enable: true });
  }
}

function fillScheduling({ schedulingChoice: scheduling, maxBatchSize }: ModelConfig): void {
  const preferFull = (sizes: number[]): void => {
    if (sizes.length === 0 && maxBatchSize > 0) sizes.push(maxBatchSize);
  };
  if (scheduling.case === "dynamicBatching") preferFull(scheduling.value.preferredBatchSize);
  if (scheduling.case === "sequenceBatching") {
    scheduling.value.maxSequenceIdleMicroseconds ||= SEQUENCE_IDLE_US;
    const strategy = scheduling.value.strategyChoice;
    if (strategy.case === "oldest") preferFull(strategy.value.preferredBatchSize);
  }
}
