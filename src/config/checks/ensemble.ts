import { quote } from "../../base/status.ts";
import type { ModelConfig, ModelEnsembling, ModelEnsembling_Step } from "../../generated/model_config_pb.ts";
import { keyPath } from "../paths.ts";
import type { Problems } from "../problems.ts";
import { suggestName } from "../suggest.ts";

interface StepTensors {
  readonly title: string;
  readonly path: string;
  readonly reads: readonly TensorUse[];
  readonly writes: readonly TensorUse[];
}

interface TensorUse {
  readonly tensor: string;
  readonly path: string;
}

/** A failure travels down a chain of steps on the stack. */
export const MAX_STEPS = 256;

/** Checks an ensemble's own graph. Whether it fits its steps' models is checked when it loads. */
export function* ensembleProblems(config: ModelConfig, ensemble: ModelEnsembling): Problems {
  const misplaced = {
    instance_group: config.instanceGroup.length > 0,
    optimization: config.optimization !== undefined,
    model_warmup: config.modelWarmup.length > 0,
  };
  for (const [path, present] of Object.entries(misplaced)) {
    if (present)
      yield { path, message: `an ensemble cannot have '${path}'. Set it on the models of its steps.` };
  }
  if (ensemble.step.length === 0) {
    yield { path: "ensemble_scheduling", message: "an ensemble must specify 'step'" };
    return;
  }
  if (ensemble.step.length > MAX_STEPS) {
    const message = `there are ${ensemble.step.length} steps, and the limit is ${MAX_STEPS}. Merge some.`;
    yield { path: "ensemble_scheduling.step", message };
    return;
  }
  const steps: StepTensors[] = [];
  for (const [index, given] of ensemble.step.entries()) {
    const step = describeStep(given, index);
    const required = { model_name: given.modelName, input_map: step.reads, output_map: step.writes };
    for (const [field, { length }] of Object.entries(required)) {
      if (length === 0)
        yield { path: `${step.path}.${field}`, message: `${step.title} must specify '${field}'` };
    }
    steps.push(step);
  }
  yield* graphProblems(config, steps);
}

function describeStep(step: ModelEnsembling_Step, index: number): StepTensors {
  const path = `ensemble_scheduling.step[${index}]`;
  const uses = (field: string, map: Record<string, string>): TensorUse[] =>
    Object.entries(map).map(([key, tensor]) => ({ tensor, path: keyPath(`${path}.${field}`, key) }));
  return {
    title: `step ${index} (${quote(step.modelName)})`,
    path,
    reads: uses("input_map", step.inputMap),
    writes: uses("output_map", step.outputMap),
  };
}

function* graphProblems(config: ModelConfig, steps: readonly StepTensors[]): Problems {
  const inputs = new Set(config.input.map(({ name }) => name));
  const outputs = new Set(config.output.map(({ name }) => name));
  const read = new Set(steps.flatMap((step) => step.reads.map(({ tensor }) => tensor)));
  const writers = new Map<string, StepTensors>();
  for (const step of steps) {
    for (const { tensor, path } of step.writes) {
      const subject = `${step.title} writes tensor ${quote(tensor)}`;
      const rival = inputs.has(tensor) ? "the request" : writers.get(tensor)?.title;
      if (rival) {
        yield { path, message: `${subject}, which already comes from ${rival}. Give one another name.` };
        continue;
      }
      writers.set(tensor, step);
      if (!read.has(tensor) && !outputs.has(tensor)) {
        const fix = suggestName(tensor, [...read, ...outputs], "Use it, or remove it from the output_map.");
        yield {
          path,
          message: `${subject}, which is unused: no step reads it, and it is not an output. ${fix}`,
        };
      }
    }
  }
  const exists = (tensor: string): boolean => inputs.has(tensor) || writers.has(tensor);
  for (const step of steps) {
    for (const { tensor, path } of step.reads) {
      if (exists(tensor)) continue;
      const fix = suggestName(tensor, [...inputs, ...writers.keys()], "Add it to a step's output_map.");
      yield {
        path,
        message: `${step.title} reads tensor ${quote(tensor)}, which is no input and no step writes. ${fix}`,
      };
    }
  }
  for (const [index, { name }] of config.input.entries()) {
    if (!read.has(name))
      yield {
        path: `input[${index}]`,
        message: `input ${quote(name)} is not used by any step. Add it to an input_map, or remove it.`,
      };
  }
  for (const [index, { name }] of config.output.entries()) {
    if (!exists(name))
      yield {
        path: `output[${index}]`,
        message: `output ${quote(name)} is not written by any step. Add it to an output_map, or remove it.`,
      };
  }
  yield* cycleProblems(steps, writers);
}

/** Walks from each step to those that it waits for. */
function* cycleProblems(steps: readonly StepTensors[], writers: ReadonlyMap<string, StepTensors>): Problems {
  const visits = new Map<StepTensors, "open" | "done">();
  function* visit(step: StepTensors): Problems {
    if (visits.has(step)) return;
    visits.set(step, "open");
    for (const { tensor, path } of step.reads) {
      const writer = writers.get(tensor);
      if (!writer) continue;
      if (visits.get(writer) === "open") {
        const source = writer === step ? "itself" : `${writer.title}, which in turn waits for it`;
        yield {
          path,
          message: `a cycle: ${step.title} waits for tensor ${quote(tensor)} from ${source}. Feed the step from an earlier one.`,
        };
      } else yield* visit(writer);
    }
    visits.set(step, "done");
  }
  for (const step of steps) yield* visit(step);
}
