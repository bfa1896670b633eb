import type { CompletedConfig } from "../backends/descriptor.ts";
import { quote } from "../base/status.ts";
import type { Findings } from "../config/findings.ts";
import { keyPath } from "../config/paths.ts";
import { suggestName } from "../config/suggest.ts";
import { ensembleSteps } from "../config/tensor-specs.ts";
import type { Target } from "../contract/models.ts";
import {
  DataType,
  type ModelConfig,
  type ModelEnsembling_Step,
  type ModelInput,
  type ModelOutput,
} from "../generated/model_config_pb.ts";
import { linkEnsemble } from "../scheduling/ensemble/link.ts";
import { splitsBatches } from "../scheduling/ensemble/split.ts";
import { type Declared, mismatches, takesBatches, unfedInputs } from "../scheduling/ensemble/wiring.ts";
import type { CheckedModel } from "./model.ts";

/** The models that an ensemble can reach. */
export interface Neighbours {
  readonly names: readonly string[];
  find(name: string): Promise<CheckedModel | undefined>;
}

/** Where a tensor of the ensemble is written or read. */
interface TensorEndpoint extends Declared {
  readonly tensor: string;
  readonly path: string;
  readonly title: string;
}

type Side = "input" | "output";

/** Checks an ensemble against the models of its steps. A load stops at the first such fault; this goes on. */
export async function checkSteps(model: CheckedModel, neighbours: Neighbours): Promise<void> {
  const { findings } = model;
  const config = versionOf(model, -1)?.config;
  const steps = stepsOf(model);
  if (!config || steps.length === 0) return;
  const splits = await findings.attempt("parameters", () => splitsBatches(config));
  const writers = ownEndpoints(config, "input");
  const readers = ownEndpoints(config, "output");
  const known = new Map<string, ModelConfig>();
  for (const [index, step] of steps.entries()) {
    const path = `ensemble_scheduling.step[${index}]`;
    const member = await findMember(step, path, neighbours, findings);
    if (await leadsTo(model, step.modelName, neighbours, new Set())) {
      const message = `circular dependency between ensembles: ${quote(step.modelName)} leads back to ${quote(model.name)}`;
      findings.error(`${path}.model_name`, `${message}. Call another model.`);
    }
    if (!member) continue;
    if (!member.isOpen) {
      known.set(`${step.modelVersion} ${step.modelName}`, member.config);
      checkStepInputs(splits ? 1 : config.maxBatchSize, step, path, member.config, findings);
    }
    readers.push(...stepEndpoints(step, path, "input", member, findings));
    writers.push(...stepEndpoints(step, path, "output", member, findings));
  }
  for (const reader of readers) {
    const writer = writers.find(({ tensor }) => tensor === reader.tensor);
    if (writer) checkConnection(writer, reader, findings);
  }

  // What is left concerns the graph as a whole, such as streams that cannot be paired.
  if (findings.hasErrors || !steps.every((step) => known.has(`${step.modelVersion} ${step.modelName}`)))
    return;
  await findings.attempt("ensemble_scheduling", () =>
    linkEnsemble(
      config,
      (name, version) => ({ name, version, config: known.get(`${version} ${name}`) }) as Target,
    ),
  );
}

function versionOf({ versions }: CheckedModel, version: number): CompletedConfig | undefined {
  return version < 0 ? [...versions.values()].at(-1) : versions.get(version);
}

function stepsOf(model: CheckedModel): readonly ModelEnsembling_Step[] {
  const config = versionOf(model, -1)?.config;
  return config ? ensembleSteps(config) : [];
}

async function findMember(
  { modelName, modelVersion }: ModelEnsembling_Step,
  path: string,
  neighbours: Neighbours,
  findings: Findings,
): Promise<CompletedConfig | undefined> {
  const member = await neighbours.find(modelName);
  if (!member && modelName !== "") {
    const fix = suggestName(
      modelName,
      neighbours.names,
      "Add it, or check its repository together with this one.",
    );
    findings.error(`${path}.model_name`, `there is no model ${quote(modelName)}. ${fix}`);
  }
  if (!member || member.versions.size === 0) return undefined;
  const found = versionOf(member, Number(modelVersion));
  if (!found) {
    const fix = `Write model_version: -1 for the highest, or one of ${[...member.versions.keys()].join(", ")}.`;
    findings.error(
      `${path}.model_version`,
      `${quote(modelName)} does not serve version ${modelVersion}. ${fix}`,
    );
  }
  return found ?? versionOf(member, -1);
}

async function leadsTo(
  goal: CheckedModel,
  name: string,
  neighbours: Neighbours,
  seen: Set<string>,
): Promise<boolean> {
  if (seen.has(name)) return false;
  seen.add(name);
  const model = await neighbours.find(name);
  if (model === goal) return true;
  for (const { modelName } of model ? stepsOf(model) : []) {
    if (await leadsTo(goal, modelName, neighbours, seen)) return true;
  }
  return false;
}

function checkStepInputs(
  batchSize: number,
  step: ModelEnsembling_Step,
  path: string,
  member: ModelConfig,
  findings: Findings,
): void {
  const { modelName, inputMap } = step;
  const { maxBatchSize, input } = member;
  if (!takesBatches(member, batchSize)) {
    const fix = `Write max_batch_size: ${maxBatchSize}, or raise that model's.`;
    findings.error("max_batch_size", `${quote(modelName)} takes batches of at most ${maxBatchSize}. ${fix}`);
  }
  // A key that names no input is the likelier cause, and is reported by itself.
  if (Object.keys(inputMap).some((key) => input.every(({ name }) => name !== key))) return;
  for (const name of unfedInputs(member, step)) {
    findings.error(
      path,
      `nothing feeds the input ${quote(name)} of ${quote(modelName)}. Add it to the input_map.`,
    );
  }
}

function ownEndpoints(config: ModelConfig, side: Side): TensorEndpoint[] {
  return config[side].map((spec, index) => ({
    ...describe({ ...spec, dims: spec.reshape?.shape ?? spec.dims }, config),
    tensor: spec.name,
    path: `${side}[${index}]`,
    title: `the ensemble's ${side}`,
  }));
}

function stepEndpoints(
  step: ModelEnsembling_Step,
  parent: string,
  side: Side,
  member: CompletedConfig,
  findings: Findings,
): TensorEndpoint[] {
  const specs: readonly (ModelInput | ModelOutput)[] = member.config[side];
  return Object.entries(step[`${side}Map`]).flatMap(([name, tensor]) => {
    const path = keyPath(`${parent}.${side}_map`, name);
    const spec = specs.find((candidate) => candidate.name === name);
    const title = `${side} ${quote(name)} of ${quote(step.modelName)}`;
    if (spec) return [{ ...describe(spec, member.config), tensor, path, title }];
    if (member.isOpen) return [];
    const names = specs.map((known) => known.name);
    const fix = names.includes(tensor)
      ? "Swap 'key' and 'value': the key is the name in the step's model."
      : `Use one of its ${side}s: ${names.map(quote).join(", ") || "it has none"}.`;
    findings.error(path, `there is no ${title}. ${suggestName(name, names, fix)}`);
    return [];
  });
}

/** A tensor without a type gets "". */
function describe(
  { dataType, dims }: Pick<ModelInput, "dataType" | "dims">,
  { maxBatchSize }: ModelConfig,
): Declared {
  return { datatype: dataType ? DataType[dataType] : "", dims: dims.map(Number), batches: maxBatchSize > 0 };
}

function checkConnection(writer: TensorEndpoint, reader: TensorEndpoint, findings: Findings): void {
  // A tensor without a type has been reported with its own model.
  if (!writer.datatype || !reader.datatype) return;
  for (const { written, read } of mismatches(writer, reader)) {
    findings.error(
      reader.path,
      `tensor ${quote(reader.tensor)} is ${written} as ${writer.title}, but ${read} as ${reader.title}. Make the two agree.`,
    );
  }
}
