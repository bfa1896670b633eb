import { stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { quote } from "../../base/status.ts";
import { instancePlans } from "../../config/instances.ts";
import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { booleanParameter } from "../../config/parameters.ts";
import { refuseAny } from "../../config/problems.ts";
import type { Backend, InstanceSpec, ModelSource, PreparedModel } from "../../contract/backend.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import { WorkerInstance } from "../../worker/instance.ts";
import { usableCores } from "../cores.ts";
import type { BackendParts } from "../parts.ts";
import { batchPlan } from "./batch-plan.ts";
import { graphProblems } from "./check.ts";
import { completed } from "./complete.ts";
import { checkExternalData } from "./external-data.ts";
import { findModelFile, type Graph } from "./graph.ts";
import type { GraphWorker } from "./graph-worker.ts";
import { needsInference, withInferred } from "./inferred.ts";
import { findLibrary } from "./library.ts";
import { loadGraph } from "./load-graph.ts";
import { ModelPlacement } from "./placement.ts";
import type { InferredOutput, SessionPlan } from "./plan.ts";
import { logIdOf } from "./runtime-log.ts";
import { sessionPlan } from "./session-plan.ts";
import { backendSettings } from "./settings.ts";
import { startWorker } from "./start-worker.ts";

/** A second copy of these weights costs less than a session does. */
const TINY_BYTES = 2 ** 20;

/** Reads a model's graph in the server, and runs it in workers. Only they load ONNX Runtime. */
export class OnnxBackend implements Backend {
  readonly #parts: BackendParts;
  readonly #shared = new Set<GraphWorker>();

  constructor(parts: BackendParts) {
    this.#parts = parts;
  }

  async prepare(source: ModelSource, abort: AbortSignal): Promise<PreparedModel> {
    const { workers, autoComplete, backendConfig } = this.#parts;
    const label = `model ${quote(source.name)}`;
    const settings = backendSettings(backendConfig);
    const file = await findModelFile(source);
    let graph = await loadGraph(file, abort);
    await checkExternalData(file, graph);
    const { edits, labels } = graph;
    const bytes = await weightBytes(file, graph);
    const { hasFixedCost } = graph;
    const cores = await usableCores();
    const sessionOf = (config: ModelConfig, spec: InstanceSpec): SessionPlan => {
      const options = sessionPlan(config, spec, settings, cores);
      const hasPool = options.servesSiblings && options.intraOpThreads > 1 && spec.kind !== "GPU";
      return {
        ...options,
        hasNarrowCopy: hasPool && hasFixedCost && bytes <= TINY_BYTES,
        file,
        logId: logIdOf(`ONNX Runtime in ${label}`),
        edits,
        library: findLibrary(options.providers),
      };
    };
    const model = new ModelPlacement(label, source.models, bytes, this.#shared, workers);

    const [instance] = instancePlans(source.config);
    if (instance && needsInference(source.config, graph)) {
      const session = sessionOf(source.config, { ...instance, siblings: 1 });
      await using worker = await startWorker({ label, models: source.models, runs: 1 }, workers);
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

    return {
      config: prepared,
      labels,
      start: async (config, spec, host, abortStart) => {
        const mayShare = booleanParameter(config, OWN_PARAMETERS.shareWorker) ?? true;
        const wanted = { spec, session: sessionOf(config, spec), batch, hasFixedCost, mayShare };
        return WorkerInstance.on(await model.open(wanted, abortStart), host, workers.clock);
      },
      [Symbol.asyncDispose]: async () => {},
    };
  }
}

async function weightBytes(file: string, { externalData }: Graph): Promise<number> {
  const files = [file, ...Array.from(externalData.keys(), (path) => join(dirname(file), path))];
  const found = await Promise.all(files.map((path) => stat(path)));
  return found.reduce((sum, { size }) => sum + size, 0);
}
