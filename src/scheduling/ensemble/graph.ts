import { invalid, type StatusError } from "../../base/status.ts";
import { inputSpecs, isDecoupled, outputSpecs, type TensorSpec } from "../../config/tensor-specs.ts";
import type { Target } from "../../contract/models.ts";
import type { ModelConfig, ModelEnsembling_Step } from "../../generated/model_config_pb.ts";
import { Tally } from "../../metrics/model-counts.ts";
import type { Datatype } from "../../tensor/datatype.ts";
import { type Declared, mismatches, takesBatches, unfedInputs } from "./wiring.ts";

/** Where a tensor of the ensemble meets an input or an output, of a step's model or of the ensemble. */
export interface Endpoint extends Declared {
  readonly tensor: string;
  /** As its model calls it. */
  readonly tensorName: string;
  readonly datatype: Datatype;
  /** For messages. */
  readonly owner: string;
}

export interface Step {
  /** For messages. */
  readonly label: string;
  readonly target: Target;
  readonly decoupled: boolean;
  readonly inputs: readonly Endpoint[];
  readonly outputs: readonly Endpoint[];
  /** Its successful calls, queueing included. */
  readonly tally: Tally;
}

export interface Source {
  readonly endpoint: Endpoint;
  /** Undefined for an input of the ensemble. */
  readonly step: Step | undefined;
}

export interface Graph {
  readonly steps: readonly Step[];
  readonly outputs: readonly Endpoint[];
  sourceOf(reader: Endpoint): Source;
  /** The decoupled step with each of whose responses the tensor comes. Undefined if it comes once. */
  streamOf(reader: Endpoint): Step | undefined;
}

/** Checks a graph that is sound in itself against the models of its steps. */
export function buildGraph(
  config: ModelConfig,
  entries: readonly ModelEnsembling_Step[],
  targets: readonly Target[],
): Graph {
  const steps = entries.map((entry, index) => buildStep(config, entry, index, targets[index] as Target));
  // Calls reach an ensemble reshaped, and its outputs are reshaped after it.
  const own = (spec: TensorSpec): Endpoint => ({
    ...endpointOf(spec.name, spec, config, "the ensemble"),
    dims: spec.reshape ?? spec.dims,
  });
  const sources = new Map<string, Source>();
  for (const endpoint of inputSpecs(config).map(own))
    sources.set(endpoint.tensor, { endpoint, step: undefined });
  for (const step of steps)
    for (const endpoint of step.outputs) sources.set(endpoint.tensor, { endpoint, step });

  const sourceOf = (reader: Endpoint): Source => sources.get(reader.tensor) as Source;
  const outputs = outputSpecs(config).map(own);
  for (const reader of [...steps.flatMap((step) => step.inputs), ...outputs]) {
    checkConnection(config.name, sourceOf(reader).endpoint, reader);
  }
  return { steps, outputs, sourceOf, streamOf: traceStreams(config.name, steps, sourceOf) };
}

export function broken(ensemble: string, problem: string): StatusError {
  return invalid(`in ensemble '${ensemble}', ${problem}`);
}

function endpointOf(tensor: string, spec: TensorSpec, config: ModelConfig, owner: string): Endpoint {
  const { name, datatype, dims } = spec;
  return { tensor, tensorName: name, datatype, dims, batches: config.maxBatchSize > 0, owner };
}

function buildStep(ensemble: ModelConfig, entry: ModelEnsembling_Step, index: number, target: Target): Step {
  const model = target.config;
  const label = `step ${index} (model '${target.name}')`;
  if (!takesBatches(model, ensemble.maxBatchSize)) {
    throw broken(
      ensemble.name,
      `${label} only allows maximum batch size to be ${model.maxBatchSize}, but the ensemble allows ` +
        `${ensemble.maxBatchSize}. Lower the ensemble's max_batch_size, or raise the model's.`,
    );
  }
  const connect = (kind: string, map: Record<string, string>, specs: readonly TensorSpec[]): Endpoint[] =>
    Object.entries(map).map(([name, tensor]) => {
      const spec = specs.find((candidate) => candidate.name === name);
      if (spec) return endpointOf(tensor, spec, model, label);
      throw broken(
        ensemble.name,
        `${label} maps ensemble tensor '${tensor}' to non-existing ${kind} '${name}'. The key of an ` +
          `${kind}_map must be one of: ${specs.map((known) => `'${known.name}'`).join(", ")}.`,
      );
    });

  const inputs = connect("input", entry.inputMap, inputSpecs(model));
  const [unfed] = unfedInputs(model, entry);
  if (unfed !== undefined) {
    throw broken(
      ensemble.name,
      `input '${unfed}' of ${label} is not mapped to any ensemble tensors. Add it to the input_map.`,
    );
  }
  const outputs = connect("output", entry.outputMap, outputSpecs(model));
  return { label, target, decoupled: isDecoupled(model), inputs, outputs, tally: new Tally() };
}

function checkConnection(ensemble: string, writer: Endpoint, reader: Endpoint): void {
  const [mismatch] = mismatches(writer, reader);
  if (!mismatch) return;
  const { what, written, read } = mismatch;
  throw broken(
    ensemble,
    `ensemble tensor '${reader.tensor}' has an inconsistent ${what}: ${written} as '${writer.tensorName}' of ` +
      `${writer.owner}, but ${read} as '${reader.tensorName}' of ${reader.owner}. Make the two agree.`,
  );
}

/** A step can pair its inputs only if they come equally often: from the same decoupled step, or from none. */
function traceStreams(
  ensemble: string,
  steps: readonly Step[],
  sourceOf: Graph["sourceOf"],
): Graph["streamOf"] {
  const streams = new Map<Step, Step | undefined>();
  const describe = (stream: Step | undefined): string =>
    stream ? `with each response of ${stream.label}` : "once a request";

  function streamOf(reader: Endpoint): Step | undefined {
    const { step } = sourceOf(reader);
    if (!step || step.decoupled) return step;
    if (!streams.has(step)) streams.set(step, commonStream(step.inputs));
    return streams.get(step);
  }

  function commonStream([first, ...others]: readonly Endpoint[]): Step | undefined {
    if (!first) return undefined;
    const stream = streamOf(first);
    const stray = others.find((other) => streamOf(other) !== stream);
    if (!stray) return stream;
    throw broken(
      ensemble,
      `${first.owner} receives inputs originated from different decoupled models: '${first.tensor}' comes ` +
        `${describe(stream)}, but '${stray.tensor}' ${describe(streamOf(stray))}. ` +
        "Pass both through the same decoupled step.",
    );
  }

  for (const step of steps) commonStream(step.inputs);
  return streamOf;
}
