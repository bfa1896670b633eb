import { format } from "node:util";
import { show } from "../../../api/elements.ts";
import type { ModelDefinition, ModelLog } from "../../../api/model.ts";
import { systemClock, US_PER_SECOND, within } from "../../../base/clock.ts";
import { Deferred } from "../../../base/deferred.ts";
import type { Log } from "../../../base/log.ts";
import { quote, type StatusError } from "../../../base/status.ts";
import { errorResponse, type InferResponse } from "../../../contract/inference.ts";
import { flatten } from "../../../tensor/payload.ts";
import type { Phases, Runtime, WorkerCall } from "../../../worker/child/runtime.ts";
import type { ServerApi } from "../../../worker/child/server-api.ts";
import type { InstanceSettings } from "../plan.ts";
import { attempt, describeFault } from "./faults.ts";
import { ModelMetrics } from "./metrics.ts";
import { failure, ModelCall, statusOf } from "./model-call.ts";
import type { LoadedModel } from "./request.ts";

/** For the `finally` blocks of cancelled generators, which may need what `finalize` releases. */
const UNWIND_US = US_PER_SECOND;

type Outcome = readonly [ModelCall, InferResponse];

/** Runs batches through a model's functions. */
export class ModelRuntime implements Runtime, AsyncDisposable {
  readonly isReady: (() => Promise<boolean>) | undefined;
  readonly #model: LoadedModel;
  readonly #streams = new Set<Promise<void>>();
  /** The calls of `execute` that go on beside later executions. */
  #overlapping = 0;
  #hasRoom: Deferred | undefined;

  private constructor(model: LoadedModel) {
    this.#model = model;
    this.isReady = model.definition.isReady && (() => this.#judgeReadiness());
  }

  static async initialize(
    definition: ModelDefinition,
    plan: InstanceSettings,
    server: ServerApi,
  ): Promise<ModelRuntime> {
    const { context, batches } = plan;
    const log = formatting(server.log);
    const metrics = new ModelMetrics(server);
    const state = await attempt(() => definition.initialize?.({ ...context, log, metrics: metrics.api }));
    const runtime = new ModelRuntime({ name: context.name, definition, state, batches, log, server });
    try {
      await metrics.settle();
      return runtime;
    } catch (refusal) {
      await runtime[Symbol.asyncDispose]().catch((fault) => statusOf(runtime.#model, fault));
      throw refusal;
    }
  }

  /** A model that does not wait costs no promise. */
  execute(batch: readonly WorkerCall[], phases: Phases): void | Promise<void> {
    const { definition } = this.#model;
    if (definition.executeBatch) return this.#executeTogether(batch, phases);
    if ((definition.concurrency ?? 1) > 1) return this.#executeOverlapping(batch, 0, phases);
    if (definition.execute) return this.#executeInTurn(batch, 0, phases);
    for (const call of batch) this.#startStream(call);
    return undefined;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const { definition, state } = this.#model;
    await within(systemClock, UNWIND_US, Promise.all(this.#streams));
    await attempt(() => definition.finalize?.(state));
  }

  /** Responses leave together, after the execution's times, unless the model waits: then none waits with it. */
  #executeInTurn(batch: readonly WorkerCall[], from: number, phases: Phases): void | Promise<void> {
    const held: Outcome[] = [];
    for (let index = from; index < batch.length; index++) {
      const call = ModelCall.open(this.#model, batch[index] as WorkerCall);
      if (!call) continue;
      const { request } = call;
      const isLast = index === batch.length - 1;
      const pending = run(
        phases,
        () => this.#model.definition.execute?.(request.inputs, request),
        (outputs) => held.push([call, isLast ? call.responseOf(outputs) : copied(call.responseOf(outputs))]),
        (thrown) => held.push([call, call.failureOf(thrown)]),
      );
      if (!pending) continue;
      send(held.splice(0));
      return pending.then(() => {
        if (isLast) phases.executionEnds();
        send(held);
        return this.#executeInTurn(batch, index + 1, phases);
      });
    }
    phases.executionEnds();
    return send(held);
  }

  /** A call that waits outlasts its execution, as a stream does. With `concurrency` of those, the execution waits. */
  #executeOverlapping(batch: readonly WorkerCall[], from: number, phases: Phases): void | Promise<void> {
    const { definition } = this.#model;
    const held: Outcome[] = [];
    for (let index = from; index < batch.length; index++) {
      if (this.#overlapping === definition.concurrency) {
        send(held);
        this.#hasRoom = new Deferred();
        return this.#hasRoom.promise.then(() => this.#executeOverlapping(batch, index, phases));
      }
      const call = ModelCall.open(this.#model, batch[index] as WorkerCall);
      if (!call) continue;
      phases.modelStarts();
      try {
        const result: unknown = definition.execute?.(call.request.inputs, call.request);
        if (isPromise(result)) void this.#answerLater(call, result);
        else held.push([call, copied(call.responseOf(result))]);
      } catch (thrown) {
        held.push([call, call.failureOf(thrown)]);
      }
      phases.modelEnds();
    }
    phases.executionEnds();
    return send(held);
  }

  async #answerLater(call: ModelCall, result: PromiseLike<unknown>): Promise<void> {
    this.#overlapping += 1;
    await result.then(
      (outputs) => call.end(call.responseOf(outputs)),
      (thrown) => call.end(call.failureOf(thrown)),
    );
    this.#overlapping -= 1;
    this.#hasRoom?.resolve();
  }

  #executeTogether(batch: readonly WorkerCall[], phases: Phases): void | Promise<void> {
    const model = this.#model;
    const calls = batch.flatMap((received) => ModelCall.open(model, received) ?? []);
    if (calls.length === 0) return undefined;
    const finish = (outcomes: readonly Outcome[]): void => {
      phases.executionEnds();
      send(outcomes);
    };
    const failAll = (error: StatusError): void => finish(calls.map((each) => [each, errorResponse(error)]));
    const respond = (results: unknown): void => {
      if (Array.isArray(results) && results.length === calls.length) {
        finish(
          calls.map((each, index) => {
            const result: unknown = results[index];
            return [each, result instanceof Error ? each.failureOf(result) : each.responseOf(result)];
          }),
        );
        return;
      }
      const got = Array.isArray(results) ? `${results.length} results` : show(results);
      failAll(failure(model, `executeBatch gave ${got} for ${calls.length} requests. Return one for each.`));
    };
    const requests = calls.map(({ request }) => request);
    const work = (): unknown => model.definition.executeBatch?.(requests, model.state);
    return run(phases, work, respond, (thrown) => failAll(statusOf(model, thrown)));
  }

  #startStream(received: WorkerCall): void {
    const call = ModelCall.open(this.#model, received);
    if (!call) return;
    const { request } = call;
    const ended = call
      .stream(() => generated(this.#model.definition.stream?.(request.inputs, request)))
      .finally(() => this.#streams.delete(ended));
    this.#streams.add(ended);
  }

  async #judgeReadiness(): Promise<boolean> {
    const { name, definition, state, server } = this.#model;
    try {
      return (await definition.isReady?.(state)) === true;
    } catch (thrown) {
      server.log.error(`model ${quote(name)} is not ready: ${describeFault(thrown)}`);
      return false;
    }
  }
}

function send(outcomes: readonly Outcome[]): void {
  for (const [call, response] of outcomes) call.end(response);
}

/** The model may fill the same arrays for its next request. */
function copied(response: InferResponse): InferResponse {
  return {
    ...response,
    outputs: response.outputs.map((each) => ({ ...each, data: Buffer.from(flatten(each.data)) })),
  };
}

/** Returns a promise only if `work` did. */
function run(
  phases: Phases,
  work: () => unknown,
  succeed: (result: unknown) => void,
  fail: (thrown: unknown) => void,
): Promise<void> | undefined {
  const after = (next: (value: unknown) => void) => (value: unknown) => {
    phases.modelEnds();
    next(value);
  };
  phases.modelStarts();
  let result: unknown;
  try {
    result = work();
  } catch (thrown) {
    return void after(fail)(thrown);
  }
  if (!isPromise(result)) return void after(succeed)(result);
  return Promise.resolve(result).then(after(succeed), after(fail));
}

function isPromise(result: unknown): result is PromiseLike<unknown> {
  return typeof (result as PromiseLike<unknown> | undefined)?.then === "function";
}

function generated(returned: unknown): AsyncIterable<unknown> {
  const object = Object(returned) as object;
  if (Symbol.asyncIterator in object || Symbol.iterator in object) return returned as AsyncIterable<unknown>;
  Promise.resolve(returned).catch(() => {}); // The fault below is the one to report.
  throw new TypeError(
    `stream returned ${show(returned)}. Write it as a generator: async *stream(inputs) { ... }`,
  );
}

function formatting(log: Log): ModelLog {
  const at =
    (level: keyof Log) =>
    (...parts: unknown[]) =>
      log[level](format(...parts));
  return { error: at("error"), warn: at("warn"), info: at("info"), verbose: at("verbose") };
}
