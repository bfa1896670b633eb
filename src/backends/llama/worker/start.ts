import { freemem } from "node:os";
import { systemClock } from "../../../base/clock.ts";
import { Scope } from "../../../base/scope.ts";
import { quote } from "../../../base/status.ts";
import { OWN_PARAMETERS } from "../../../config/own-parameters.ts";
import type { OwnedRuntime } from "../../../worker/child/runtime.ts";
import type { ServerApi } from "../../../worker/child/server-api.ts";
import type { InstancePlan } from "../plan.ts";
import type { Pointer } from "./api.ts";
import { Context } from "./context.ts";
import type { Library } from "./library.ts";
import { TokenMetrics } from "./metrics.ts";
import { Model } from "./model.ts";
import { defaultsOf } from "./request.ts";
import { LlamaRuntime } from "./runtime.ts";
import { Candidates } from "./sampler.ts";
import { Scheduler } from "./scheduler.ts";
import { type Sizes, sizesFor } from "./sizes.ts";
import { Tokenizer } from "./tokenizer.ts";

/** A step is bound by memory, and its threads wait for each other many times, so more only slow it. */
const MOST_THREADS = 16;

/** Loads the weights, and sets up all that serves them. */
export async function startInstance(
  library: Library,
  plan: InstancePlan,
  server: ServerApi,
): Promise<OwnedRuntime> {
  const { file, instance, limits, cores } = plan;
  await using starting = new Scope();
  library.log = server.log;
  const gpus = library.gpusFor(instance, limits.gpuLayers);
  // Before the load, since mapped weights count as free and copied ones do not.
  const hostBytes = Math.min(freemem(), process.availableMemory());
  const model = starting.use(Model.load(library, file, gpus, limits.gpuLayers));
  const { vocabulary, trainedLength, kvBytesPerToken, isRecurrent } = model;
  const freeBytes =
    gpus.length > 0
      ? gpus.reduce((sum, gpu) => sum + library.freeBytesOn(gpu), 0)
      : hostBytes - model.weightBytes;
  const sizes = sizesFor(limits, {
    trainedLength,
    kvBytesPerToken,
    isRecurrent,
    onGpu: gpus.length > 0,
    freeBytes: freeBytes / (instance.kind === "GPU" ? 1 : instance.siblings),
  });
  const threads = limits.threads ?? Math.min(Math.ceil(cores / instance.siblings), MOST_THREADS);
  const context = starting.use(
    new Context(library, model, sizes, threads, limits.threads === undefined && gpus.length === 0),
  );
  // Reads the weights in, so that the first request does not.
  context.decode([{ sequence: 0, position: 0, tokens: [0], wantsLogits: true }]);
  context.truncate(0, 0);
  announce(library, plan, sizes, trainedLength, gpus, threads);

  const runtime = starting.use(
    new LlamaRuntime({
      library,
      vocabulary,
      tokenizer: new Tokenizer(library.api, vocabulary),
      candidates: starting.use(new Candidates(library.api, vocabulary.size)),
      plan,
      contextLength: sizes.contextLength,
      metrics: await TokenMetrics.open(server, plan),
      scheduler: new Scheduler(context, sizes, systemClock),
      server,
      defaults: defaultsOf((key) => model.metadata(key)),
    }),
  );
  const owned = starting.move();
  return {
    execute: (batch) => runtime.execute(batch),
    [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
  };
}

function announce(
  { api, log }: Library,
  { model }: InstancePlan,
  { contextLength, kvCacheTokens, slots }: Sizes,
  trainedLength: number,
  gpus: readonly Pointer[],
  threads: number,
): void {
  const place =
    gpus.map((gpu) => api.ggml_backend_dev_description(gpu)).join(" and ") || `${threads} CPU threads`;
  const trained =
    contextLength === trainedLength
      ? ""
      : ` (it was trained on ${trainedLength}; see '${OWN_PARAMETERS.contextLength}')`;
  log?.[contextLength > trainedLength ? "warn" : "info"](
    `model ${quote(model)} runs on ${place}, with a context length of ${contextLength}${trained}, ` +
      `${slots} slots and a KV cache of ${kvCacheTokens} tokens`,
  );
}
