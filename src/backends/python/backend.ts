import { clone } from "@bufbuild/protobuf";
import { Scope } from "../../base/scope.ts";
import { messageOf, quote } from "../../base/status.ts";
import { instancePlans } from "../../config/instances.ts";
import { configFromJson, configToJson } from "../../config/json.ts";
import { environmentOf, OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { forbidsBatching } from "../../config/written-zero.ts";
import type { Backend, InstanceSpec, ModelSource, PreparedModel } from "../../contract/backend.ts";
import { type ModelConfig, ModelConfigSchema } from "../../generated/model_config_pb.ts";
import { WorkerInstance } from "../../worker/instance.ts";
import type { Worker } from "../../worker/worker.ts";
import { defaultMaxBatchSize } from "../default-batch-size.ts";
import type { BackendParts } from "../parts.ts";
import { Spares } from "../spares.ts";
import { findCode } from "./code.ts";
import { Environments } from "./environments.ts";
import { startWorker, withRemedy } from "./launch.ts";

/** Runs Python models, and the models of backends that are written in Python. */
export class PythonBackend implements Backend {
  readonly #parts: BackendParts;
  readonly #environments: Environments;

  constructor(parts: BackendParts) {
    this.#parts = parts;
    this.#environments = new Environments(parts);
  }

  async install(source: ModelSource, abort: AbortSignal): Promise<void> {
    const { config } = source;
    if (!this.#parts.installEnvironments || (config.backend === "python" && !environmentOf(config))) return;
    const code = await findCode(source, this.#parts.backendDirectory);
    if (!code.environment && !environmentOf(config)) return;
    await using _made = await this.#environments.open(source, code, abort);
  }

  async prepare(source: ModelSource, abort: AbortSignal): Promise<PreparedModel> {
    const { workers, backendDirectory, autoComplete, backendConfig } = this.#parts;
    const code = await findCode(source, backendDirectory);
    await using preparing = new Scope();
    const interpreter = preparing.use(await this.#environments.open(source, code, abort));
    const keptSources = await this.#keptSources(source.config, preparing);
    // Importing is most of a load, so the workers of all instances do it side by side.
    const spares = preparing.use(
      new Spares(instancePlans(source.config).length, workers.clock, (signal) =>
        startWorker({ source, code, interpreter, keptSources }, workers, signal),
      ),
    );

    let config = clone(ModelConfigSchema, source.config);
    config.runtime ||= code.runtime;
    const first = await spares.peek(abort);
    if (autoComplete) {
      const batchSize = forbidsBatching(source.config)
        ? 0
        : defaultMaxBatchSize(config.backend, backendConfig);
      config = await complete(first, config, batchSize, abort).catch((error: unknown) => {
        throw withRemedy(error, interpreter);
      });
    }
    spares.expireLater();

    const owned = preparing.move();
    return {
      config,
      start: async (final, spec, host, signal) =>
        WorkerInstance.start(await spares.take(signal), initializeSettings(source, final, spec), {
          host,
          clock: workers.clock,
          abort: signal,
        }).catch((error: unknown) => {
          throw withRemedy(error, interpreter);
        }),
      [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
    };
  }

  /** A crash must not put the code of a refused update into service. Without a gate, a replacement runs what is there. */
  async #keptSources(config: ModelConfig, owner: Scope): Promise<string | null> {
    // Not `gateOf`: the gate may name outputs that the model is yet to declare.
    if (!Object.keys(config.parameters).some((key) => key.startsWith(OWN_PARAMETERS.gateTolerance)))
      return null;
    const { reaper, log } = this.#parts.workers;
    try {
      return owner.use(await reaper.scratchFolder()).path;
    } catch (error) {
      log.warn(`the gate of model ${quote(config.name)} cannot hold across a crash: ${messageOf(error)}`);
      return null;
    }
  }
}

async function complete(
  worker: Worker,
  config: ModelConfig,
  batchSize: number,
  abort: AbortSignal,
): Promise<ModelConfig> {
  const completed = await worker.invoke(
    {
      op: "complete",
      config: configToJson(config),
      defaultMaxBatchSize: batchSize,
    },
    abort,
  );
  return typeof completed === "string" ? configFromJson(completed) : config;
}

function initializeSettings(source: ModelSource, config: ModelConfig, spec: InstanceSpec): object {
  return {
    decoupled: config.modelTransactionPolicy?.decoupled === true,
    args: {
      model_config: configToJson(config),
      model_instance_kind: spec.kind,
      model_instance_name: spec.name,
      model_instance_device_id: String(spec.deviceId),
      model_repository: source.directory,
      model_version: String(source.version),
      model_name: source.name,
    },
  };
}
