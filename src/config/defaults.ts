import { create } from "@bufbuild/protobuf";
import { quote } from "../base/status.ts";
import {
  type ModelConfig,
  ModelOptimizationPolicy_PinnedMemoryBufferSchema,
  ModelOptimizationPolicySchema,
  ModelVersionPolicySchema,
} from "../generated/model_config_pb.ts";
import type { BackendTraits, ModelFormat } from "./backend-traits.ts";
import { sourceProblems } from "./checks/source.ts";
import { type Problem, refuseAny } from "./problems.ts";
import { isEnsemble } from "./tensor-specs.ts";
import { cloneConfig } from "./written-zero.ts";

export interface FolderSummary {
  readonly name: string;
  /** What one of its version folders holds. */
  readonly versionEntries: readonly { readonly name: string; readonly isDirectory: boolean }[];
}

type BackendFormat = ModelFormat & { readonly backend: BackendTraits };

const SEQUENCE_IDLE_US = 1_000_000n;

/**
 * A copy with Triton's defaults. Applying it again changes nothing. It throws for whatever must be
 * refused before a backend opens the model's files.
 */
export function withDefaults(
  given: ModelConfig,
  folder: FolderSummary,
  backends: readonly BackendTraits[],
): ModelConfig {
  const config = withDefaultsUnchecked(given, folder, backends);
  const backend = backends.find(({ name }) => name === config.backend);
  refuseAny(folder.name, [...nameProblems(config, folder), ...sourceProblems(config, backend)]);
  return config;
}

export function withDefaultsUnchecked(
  given: ModelConfig,
  folder: FolderSummary,
  backends: readonly BackendTraits[],
): ModelConfig {
  const config = cloneConfig(given);
  config.name ||= folder.name;
  if (!isEnsemble(config)) {
    fillBackend(config, folder, backends);
    fillOptimization(config);
  }
  config.versionPolicy ??= create(ModelVersionPolicySchema, {
    policyChoice: { case: "latest", value: { numVersions: 1 } },
  });
  fillScheduling(config);
  return config;
}

export function nameProblems({ name }: ModelConfig, folder: FolderSummary): Problem[] {
  if (name === folder.name) return [];
  const message =
    `unexpected directory name ${quote(folder.name)} for model ${quote(name)}, directory name must equal ` +
    "model name. Rename the folder, or remove 'name'.";
  return [{ path: "name", message }];
}

function fillBackend(config: ModelConfig, folder: FolderSummary, backends: readonly BackendTraits[]): void {
  const formats = backends
    .filter(({ name }) => config.backend === "" || name === config.backend)
    .flatMap((backend) => backend.formats.map((format) => ({ ...format, backend })));
  const format = findFormat(config, folder, formats);
  if (!format) return;
  const files = folder.versionEntries.map(({ name }) => name);
  config.backend ||= format.backend.name;
  config.platform ||= format.platform ?? "";
  config.defaultModelFilename ||= format.backend.defaultFile?.(config, files) ?? format.filename;
}

function findFormat(
  { backend, platform, defaultModelFilename }: ModelConfig,
  folder: FolderSummary,
  formats: readonly BackendFormat[],
): BackendFormat | undefined {
  const named =
    formats.find((format) => format.platform === platform) ??
    formats.find((format) => format.filename === defaultModelFilename) ??
    formats.find(({ pattern }) => pattern?.test(defaultModelFilename));
  if (named) return named;
  const present =
    formats.find((format) => isPresent(format, folder)) ??
    formats.find(({ pattern }) => folder.versionEntries.some(({ name }) => pattern?.test(name)));
  if (backend !== "") return present ?? formats[0];
  if (platform !== "" || defaultModelFilename !== "") return undefined;
  return present ?? formatFromName(folder.name, formats);
}

function isPresent(format: ModelFormat, { versionEntries }: FolderSummary): boolean {
  return versionEntries.some(
    ({ name, isDirectory }) =>
      name === format.filename && isDirectory === (format.isDirectory ?? isDirectory),
  );
}

/** A model called `x.abacus` is the file `model.abacus` of the backend `abacus`. */
function formatFromName(model: string, formats: readonly BackendFormat[]): BackendFormat | undefined {
  const name = /\.(.+)/s.exec(model)?.[1];
  if (!name) return undefined;
  const known = formats.find(({ backend }) => backend.name === name);
  return { backend: { name, formats: [] }, ...known, filename: `model.${name}` };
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
