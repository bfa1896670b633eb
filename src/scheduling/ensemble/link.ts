import { clone, create } from "@bufbuild/protobuf";
import { invalid } from "../../base/status.ts";
import type { Call } from "../../contract/call.ts";
import { SEQUENCE_END, SEQUENCE_START, type SequenceId } from "../../contract/inference.ts";
import type { Target } from "../../contract/models.ts";
import {
  type ModelConfig,
  ModelConfigSchema,
  ModelTransactionPolicySchema,
} from "../../generated/model_config_pb.ts";
import { broken, buildGraph, type Source, type Step } from "./graph.ts";
import { InflightLimit } from "./inflight-limit.ts";
import { Plans } from "./plan.ts";
import { Run, type RunHost } from "./run.ts";
import { SplitRun, splitsBatches } from "./split.ts";
import type { Throttle } from "./step-call.ts";

export interface Ensemble {
  /** Decoupled if, and only if, a step is. */
  readonly config: ModelConfig;
  /** The models of the steps, each once. They must outlive the ensemble's calls. */
  readonly targets: readonly Target[];
  /** In the order of the configuration. */
  readonly steps: readonly Step[];
  /** Where each output comes from. */
  readonly sources: ReadonlyMap<string, Source>;
  /** Becomes the call's holder, and ends it once every call to a step has ended. */
  run(call: Call): void;
  hasOpenSequence(id: SequenceId): boolean;
}

/** Binds a validated ensemble to its models. `resolve` is asked once for each name and version. */
export function linkEnsemble(
  config: ModelConfig,
  resolve: (name: string, version: number) => Target,
): Ensemble {
  if (config.schedulingChoice.case !== "ensembleScheduling") {
    throw invalid(`ensemble '${config.name}' must specify 'ensemble_scheduling'`);
  }
  const { step: entries, maxInflightRequests } = config.schedulingChoice.value;
  const resolved = new Map<string, Target>();
  const stepTargets = entries.map(({ modelName, modelVersion }) => {
    const key = `${modelVersion} ${modelName}`;
    const target = resolved.get(key) ?? resolve(modelName, Number(modelVersion));
    resolved.set(key, target);
    return target;
  });
  const targets = [...new Set(stepTargets)];
  const splits = splitsBatches(config);
  const graph = buildGraph(splits ? { ...config, maxBatchSize: 1 } : config, entries, stepTargets);
  const plans = new Plans(graph);
  const decoupled = graph.steps.some((step) => step.decoupled);
  if (decoupled && config.responseCache?.enable) {
    throw broken(config.name, "a step is decoupled, so responses cannot be cached. Remove 'response_cache'.");
  }
  if (decoupled && splits) {
    throw broken(
      config.name,
      "a step is decoupled, so rows cannot be joined. Remove 'despina.split_batches'.",
    );
  }
  const linked = clone(ModelConfigSchema, config);
  linked.modelTransactionPolicy = create(ModelTransactionPolicySchema, { decoupled });

  // A first request may not have reached its stateful step yet when the second arrives.
  const starting = new Map<SequenceId, Call>();
  const splitHost = { runs: 0, rowsUnderWay: 0 };
  const host: RunHost = {
    name: config.name,
    decoupled,
    throttles: throttlesOf(graph.steps, maxInflightRequests),
    ended(call: Call): void {
      const id = call.request.sequenceId;
      if (id !== undefined && starting.get(id) === call) starting.delete(id);
    },
  };
  return {
    config: linked,
    targets,
    steps: graph.steps,
    sources: new Map(graph.outputs.map((output) => [output.tensorName, graph.sourceOf(output)])),
    run(call: Call): void {
      const { sequenceId, flags, outputs } = call.request;
      if (sequenceId !== undefined && flags & SEQUENCE_END) starting.delete(sequenceId);
      else if (sequenceId !== undefined && flags & SEQUENCE_START) starting.set(sequenceId, call);
      const run = (each: Call): void => new Run(host, plans.for(outputs), each).start();
      if (splits && call.batchSize > 1 && sequenceId === undefined)
        new SplitRun(splitHost, call, run).start();
      else run(call);
    },
    hasOpenSequence: (id) => starting.has(id) || targets.some((target) => target.hasOpenSequence(id)),
  };
}

function throttlesOf(steps: readonly Step[], limit: number): Map<Step, Throttle> {
  if (limit === 0) return new Map();
  const isAlone = (step: Step): boolean =>
    steps.every((other) => other === step || other.target.name !== step.target.name);
  return new Map(
    steps.map((step) => [step, { inflight: new InflightLimit(limit), pausable: isAlone(step) }]),
  );
}
