import { quote } from "../../base/status.ts";
import { refuseAny } from "../../config/problems.ts";
import type { Backend, ModelSource, PreparedModel } from "../../contract/backend.ts";
import { nodeCommand } from "../../worker/child/command.ts";
import { WorkerInstance } from "../../worker/instance.ts";
import type { Command } from "../../worker/process-group.ts";
import { Worker } from "../../worker/worker.ts";
import type { BackendParts } from "../parts.ts";
import { batchPlan } from "./batch-plan.ts";
import { graphProblems } from "./check.ts";
import { completed } from "./complete.ts";
import { usableCores } from "./cores.ts";
import { findModelFile, readGraph } from "./graph.ts";
import { findLibrary } from "./library.ts";
import type { WorkerPlan } from "./plan.ts";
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
    const graph = await readGraph(file, abort);
    const cores = await usableCores();
    const prepared = autoComplete
      ? completed(source.config, graph, settings.defaultMaxBatchSize)
      : source.config;
    refuseAny(source.name, graphProblems(prepared, graph));
    for (const { name, datatype } of source.config.output.length === 0 ? graph.outputs : []) {
      if (!datatype) workers.log.warn(`${label} does not serve ${quote(name)}, which is no plain tensor`);
    }

    return {
      config: prepared,
      start: async (config, spec, host, abortStart) => {
        const options = sessionPlan(config, spec, settings, cores);
        const plan: WorkerPlan = {
          instance: spec.name,
          session: { ...options, file, library: findLibrary(options.providers) },
          batch: batchPlan(config, graph),
        };
        const worker = await Worker.start({ ...workerCommand(), label, models: source.models }, workers);
        return WorkerInstance.start(worker, plan, { host, clock: workers.clock, abort: abortStart });
      },
      [Symbol.asyncDispose]: async () => {},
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
