import { Scope } from "../../base/scope.ts";
import { quote } from "../../base/status.ts";
import type { ChatFormat } from "../../chat/format.ts";
import { refuseAny } from "../../config/problems.ts";
import { isDecoupled } from "../../config/tensor-specs.ts";
import type { Backend, ModelSource, PreparedModel } from "../../contract/backend.ts";
import { WorkerInstance } from "../../worker/instance.ts";
import { Worker } from "../../worker/worker.ts";
import { usableCores } from "../cores.ts";
import type { BackendParts } from "../parts.ts";
import { Spares } from "../spares.ts";
import { workerCommand } from "./command.ts";
import { completed, configProblems, limitsOf, withServerLimits } from "./complete.ts";
import { findModelFiles } from "./files.ts";
import type { InstancePlan } from "./plan.ts";

/** Runs GGUF language models on llama.cpp. */
export class LlamaBackend implements Backend {
  readonly #parts: BackendParts;

  constructor(parts: BackendParts) {
    this.#parts = parts;
  }

  async prepare(source: ModelSource, abort: AbortSignal): Promise<PreparedModel> {
    const { workers, backendConfig } = this.#parts;
    const { name, version, models } = source;
    // The tensors are the backend's, not the file's, so turning auto-complete off does not leave them out.
    const config = completed(withServerLimits(source.config, backendConfig.get("llama")));
    refuseAny(name, configProblems(config));
    const [file] = (await findModelFiles(source)) as [string];
    const cores = await usableCores();

    await using preparing = new Scope();
    const launch = { ...workerCommand(), label: `model ${quote(name)}`, models };
    const spares = preparing.use(new Spares(1, workers.clock, () => Worker.start(launch, workers)));
    const chat = (await (
      await spares.peek(abort)
    ).invoke({ op: "readVocabulary", file }, abort)) as ChatFormat;
    spares.expireLater();

    const owned = preparing.move();
    return {
      config,
      chat,
      start: async (final, instance, host, signal) => {
        const plan: InstancePlan = {
          model: name,
          version,
          file,
          instance,
          limits: limitsOf(config),
          cores,
          decoupled: isDecoupled(final),
          shape: final.maxBatchSize > 0 ? [1, 1] : [1],
        };
        return WorkerInstance.start(await spares.take(signal), plan, {
          host,
          clock: workers.clock,
          abort: signal,
        });
      },
      [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
    };
  }
}
