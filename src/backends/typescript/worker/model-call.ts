import { Deferred } from "../../../base/deferred.ts";
import { cancellation, messageOf, quote, StatusError } from "../../../base/status.ts";
import { errorResponse, type InferResponse } from "../../../contract/inference.ts";
import type { WorkerCall } from "../../../worker/child/runtime.ts";
import { chosenStatus, describeFault } from "./faults.ts";
import { type LoadedModel, Request } from "./request.ts";

/** One call, from its inputs to its final response. */
export class ModelCall {
  readonly request: Request;
  readonly #model: LoadedModel;
  readonly #call: WorkerCall;

  private constructor(model: LoadedModel, call: WorkerCall) {
    this.request = new Request(model, call);
    this.#model = model;
    this.#call = call;
    call.changed = () => call.cancelled && this.request.cancel();
  }

  /** Undefined if the call has ended without the model. */
  static open(model: LoadedModel, call: WorkerCall): ModelCall | undefined {
    try {
      if (call.cancelled) throw cancellation();
      return new ModelCall(model, call);
    } catch (refusal) {
      call.respond(errorResponse(chosenStatus(refusal) ?? failure(model, describeFault(refusal))), true);
      return undefined;
    }
  }

  /** Views of the model's arrays, or an error if the outputs are not as declared. */
  responseOf(outputs: unknown): InferResponse {
    try {
      return this.request.responseOf(outputs);
    } catch (fault) {
      return errorResponse(failure(this.#model, messageOf(fault)));
    }
  }

  /** Whatever a model throws once it has been told to stop is most likely its way of stopping. */
  failureOf(thrown: unknown): InferResponse {
    return errorResponse(this.#call.cancelled ? cancellation() : statusOf(this.#model, thrown));
  }

  end(response: InferResponse | undefined): void {
    this.request.returned();
    this.#call.respond(response, true);
  }

  /** Asks for each response only once the reader can take it. Resolves when the generator has ended. */
  async stream(begin: () => AsyncIterable<unknown> | Iterable<unknown>): Promise<void> {
    const call = this.#call;
    let change: Deferred | undefined;
    call.changed = () => {
      change?.resolve();
      if (!call.cancelled) return;
      // At once, because the generator may be waiting for something that never comes.
      this.end(errorResponse(cancellation()));
      this.request.cancel();
    };
    try {
      for await (const outputs of begin()) {
        if (call.cancelled) return;
        const response = this.responseOf(outputs);
        if (response.error) return this.end(response);
        call.respond(response, false);
        // A generator that never waits would otherwise keep the worker from hearing anything.
        await this.#model.server.caughtUp(response);
        while (call.paused && !call.cancelled) {
          change = new Deferred();
          await change.promise;
        }
        if (call.cancelled) return;
      }
      this.end(undefined);
    } catch (thrown) {
      this.end(this.failureOf(thrown));
    }
  }
}

/** A status that the model chose is its answer. Anything else is a fault, and is logged. */
export function statusOf(model: LoadedModel, thrown: unknown): StatusError {
  return chosenStatus(thrown) ?? failure(model, describeFault(thrown));
}

export function failure({ name, server }: LoadedModel, what: string): StatusError {
  const error = new StatusError("INTERNAL", `model ${quote(name)} failed: ${what}`);
  server.log.error(error.message);
  return error;
}
