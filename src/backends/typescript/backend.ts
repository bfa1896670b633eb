import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Scope } from "../../base/scope.ts";
import { quote } from "../../base/status.ts";
import { instancePlans } from "../../config/instances.ts";
import { refuseAny } from "../../config/problems.ts";
import type { Backend, InstanceSpec, ModelSource, PreparedModel } from "../../contract/backend.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import { nodeCommand } from "../../worker/child/command.ts";
import { WorkerInstance } from "../../worker/instance.ts";
import { Worker } from "../../worker/worker.ts";
import type { BackendParts } from "../parts.ts";
import { Spares } from "../spares.ts";
import { compile, findEntry } from "./compile.ts";
import { completed, disagreements } from "./complete.ts";
import type { Declaration, InstanceSettings } from "./plan.ts";

const WORKER = new URL("./worker/main.js", import.meta.url);
const WORKER_FLAGS = [
  "--enable-source-maps",
  // Lets `import.meta.resolve` start from a file of the model, which the bundle stands for.
  "--experimental-import-meta-resolve",
  // By default, young objects alone may take more than all the rest of a small worker.
  "--max-semi-space-size=4",
];

/** Runs TypeScript and JavaScript models. */
export class TypeScriptBackend implements Backend {
  readonly #parts: BackendParts;

  constructor(parts: BackendParts) {
    this.#parts = parts;
  }

  async prepare(source: ModelSource, abort: AbortSignal): Promise<PreparedModel> {
    const { workers, autoComplete } = this.#parts;
    const entry = await findEntry(source);
    // The code is kept, so that the replacement of a crashed worker runs what was loaded, not a later edit.
    const { code, warnings } = await compile(entry, workers, abort);
    for (const warning of warnings) workers.log.warn(warning);
    await using preparing = new Scope();
    const spares = preparing.use(
      new Spares(instancePlans(source.config).length, workers.clock, (signal) =>
        this.#startWorker(source, entry, code, signal),
      ),
    );

    const declared = (await (await spares.peek(abort)).invoke({ op: "declare" }, abort)) as Declaration;
    const config = autoComplete ? completed(source.config, declared) : source.config;
    refuseAny(source.name, disagreements(config, declared));
    spares.expireLater();

    const owned = preparing.move();
    return {
      config,
      start: async (final, spec, host, signal) => {
        const plan = instanceSettings(source, final, spec);
        return WorkerInstance.start(await spares.take(signal), plan, {
          host,
          clock: workers.clock,
          abort: signal,
        });
      },
      [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
    };
  }

  /** A worker that has imported the model's code. It rejects only when the process has gone. */
  async #startWorker(
    { name, models }: ModelSource,
    entry: string,
    code: string,
    abort: AbortSignal,
  ): Promise<Worker> {
    await using starting = new Scope();
    const scratch = starting.use(await this.#parts.workers.reaper.scratchFolder());
    const bundle = join(scratch.path, "model.mjs");
    await writeFile(bundle, code);
    const launch = { ...nodeCommand(WORKER, WORKER_FLAGS), label: `model ${quote(name)}`, models };
    const worker = starting.use(await Worker.start(launch, this.#parts.workers));
    await worker.invoke({ op: "import", entry, bundle }, abort);
    await scratch[Symbol.asyncDispose]();
    starting.move();
    return worker;
  }
}

function instanceSettings(source: ModelSource, config: ModelConfig, spec: InstanceSpec): InstanceSettings {
  const { name, version, directory } = source;
  const parameters = Object.entries(config.parameters).map(([key, { stringValue }]) => [key, stringValue]);
  return {
    batches: config.maxBatchSize > 0,
    context: {
      name,
      version,
      directory: join(directory, String(version)),
      instance: { name: spec.name, kind: spec.kind, deviceId: spec.deviceId },
      parameters: Object.fromEntries(parameters),
    },
  };
}
