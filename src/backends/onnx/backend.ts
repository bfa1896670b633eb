import { Scope } from "../../base/scope.ts";
import { quote } from "../../base/status.ts";
import { instancePlans } from "../../config/instances.ts";
import { refuseAny } from "../../config/problems.ts";
import type { Backend, InstanceSpec, ModelSource, PreparedModel } from "../../contract/backend.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import { nodeCommand } from "../../worker/child/command.ts";
import { WorkerInstance } from "../../worker/instance.ts";
import type { Command } from "../../worker/process-group.ts";
import { Worker } from "../../worker/worker.ts";
import type { BackendParts } from "../parts.ts";
import { batchPlan } from "./batch-plan.ts";
import { graphProblems } from "./check.ts";
import { completed } from "./complete.ts";
import { usableCores } from "./cores.ts";
import { checkExternalData } from "./external-data.ts";
import { findModelFile, readGraph } from "./graph.ts";
import { needsInference, withInferred } from "./inferred.ts";
import { findLibrary } from "./library.ts";
import type { InferredOutput, SessionPlan, WorkerPlan } from "./plan.ts";
import { RuntimeLog } from "./runtime-log.ts";
import { sessionPlan } from "./session-plan.ts";
import { backendSettings } from "./settings.ts";

/** Reads a model's graph in the server, and runs it in workers. Only they load ONNX Runtime. */
export class OnnxBackend implements Backend {
  readonly #parts: BackendParts;

  constructor(parts: BackendParts) {
    this.#parts = parts;
  }

  async prepare(source: ModelSource, abort: AbortSignal): Promise<PreparedModel> {
    const { workers, autoComplete, backendConfig } = this.#parts;
    const label = `model ${quote(source.name)}`;
    const settings = backendSettings(backendConfig);
    const file = await findModelFile(source);
    let graph = await readGraph(file, abort);
    await checkExternalData(file, graph);
    const { edits, labels } = graph;
    const cores = await usableCores();
    const sessionOf = (config: ModelConfig, spec: InstanceSpec): SessionPlan => {
      const options = sessionPlan(config, spec, settings, cores);
      return { ...options, file, edits, library: findLibrary(options.providers) };
    };
    await using preparing = new Scope();
    const runtimeLog = preparing.use(new RuntimeLog(`ONNX Runtime in ${label}`, workers.log, workers.clock));
    const startWorker = (): Promise<Worker> =>
      Worker.start(
        { ...workerCommand(), label, models: source.models, readStderr: (from) => runtimeLog.follow(from) },
        workers,
      );

    const [instance] = instancePlans(source.config);
    if (instance && needsInference(source.config, graph)) {
      const session = sessionOf(source.config, { ...instance, siblings: 1 });
      await using worker = await startWorker();
      graph = withInferred(
        graph,
        (await worker.invoke({ op: "describe", session }, abort)) as InferredOutput[],
      );
    }
    const prepared = autoComplete
      ? completed(source.config, graph, settings.defaultMaxBatchSize)
      : source.config;
    refuseAny(source.name, graphProblems(prepared, graph));
    const batch = batchPlan(prepared, graph);
    for (const { name, datatype, shape } of source.config.output.length === 0 ? graph.outputs : []) {
      if (!datatype) workers.log.warn(`${label} does not serve ${quote(name)}, which is no plain tensor`);
      else if (!shape)
        workers.log.warn(`${label}: ${quote(name)} may have another rank than its metadata says`);
    }
    if (batch.dataSized.length > 0 && prepared.maxBatchSize > 1) {
      workers.log.warn(
        `${label} runs each request for ${batch.dataSized.map(quote).join(" or ")} by itself, because the ` +
          "inputs' values decide the size of that output. If its rows are not the inputs', set 'max_batch_size' to 0.",
      );
    }

    const owned = preparing.move();
    return {
      config: prepared,
      labels,
      start: async (config, spec, host, abortStart) => {
        const plan: WorkerPlan = { instance: spec.name, session: sessionOf(config, spec), batch };
        const worker = await startWorker();
        return WorkerInstance.start(worker, plan, { host, clock: workers.clock, abort: abortStart });
      },
      [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
    };
  }
}

function workerCommand(): Command {
  const flags = ["--max-semi-space-size=4", "--v8-pool-size=1", "--expose-gc"];
  const command = nodeCommand(new URL("./worker/main.js", import.meta.url), flags);
  // Node.js would spend 40 ms reading certificates that this worker has no use for.
  const { NODE_EXTRA_CA_CERTS: _, ...env } = command.env;
  // Unless told otherwise, ONNX Runtime reports each model that it loads to its makers.
  return { ...command, env: { ORT_DISABLE_TELEMETRY: "1", ...env } };
}
