import type { Clock } from "../base/clock.ts";
import { Leases } from "../base/lease.ts";
import type { Log } from "../base/log.ts";
import { invalid, quote, StatusError, toStatus } from "../base/status.ts";
import { Call, type Routing, type Trace } from "../contract/call.ts";
import {
  BLANK_REQUEST,
  errorResponse,
  type InferResponse,
  type Responder,
  SEQUENCE_END,
} from "../contract/inference.ts";
import type { ClientCall, Reply } from "../flow/client-call.ts";
import type { Lifecycle } from "../lifecycle/lifecycle.ts";
import { shuttingDown } from "../lifecycle/shutdown.ts";
import type { ModelDescription } from "../model/description.ts";
import type { Generation } from "../model/generation.ts";
import type { Recorder } from "../recording/recorder.ts";
import type { Tracer } from "../tracing/tracer.ts";
import type { ClientInput, ClientRequest } from "./api.ts";
import type { ClientMemory } from "./client-memory.ts";
import { outputConverter } from "./outputs.ts";
import { separateSequence } from "./own-sequence.ts";
import { RecordedCall } from "./recorded-call.ts";
import { toInferRequest, versionOf } from "./request.ts";

export interface AdmissionParts {
  readonly lifecycle: Lifecycle;
  readonly memory: ClientMemory;
  readonly tracer: Tracer;
  readonly recorder?: Recorder | undefined;
  readonly clock: Clock;
  readonly log: Log;
}

/** Where clients' requests get in. At shutdown it closes, and the models behind it stay open. */
export class Admission {
  /** One for each request that has got in and has not ended. */
  readonly accepted = new Leases();
  readonly #parts: AdmissionParts;
  #closed = false;

  constructor(parts: AdmissionParts) {
    this.#parts = parts;
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** From now on only open sequences get in. */
  close(): void {
    this.#closed = true;
  }

  /** See `Service`. */
  infer(clientCall: ClientCall, request: ClientRequest, responder: Responder): void {
    const { lifecycle } = this.#parts;
    if (lifecycle.rollouts.isUsed) routingOf(clientCall);
    const admitted = new AdmittedCall(clientCall, request, responder, this.#parts);
    const { call } = admitted;
    const version = versionOf(request.version);
    const { key } = clientCall;
    key?.permit(request.model);
    const restore = key && separateSequence(key, call);
    const isOpen = !this.#closed || clientCall.accepted;
    if (!isOpen && !lifecycle.mayContinue(request.model, version, call.request)) throw shuttingDown();
    if (key && lifecycle.mayContinue(request.model, version, call.request))
      key.beginCall(call.request.flags & SEQUENCE_END ? "ends" : "continues");
    else key?.beginCall();
    clientCall.begin(call, this.accepted);
    try {
      const start = (model: Generation): void => {
        if (!isOpen && !model.hasOpenSequence(call.request.sequenceId ?? "")) throw shuttingDown();
        admitted.submit(model);
      };
      const kept = clientCall.keptModel(request.model);
      if (kept) lifecycle.routeTo(kept, call, start);
      else lifecycle.route(request.model, version, call, start);
      if (!admitted.isSubmitted) call.timer?.awaitsLoad(this.#parts.clock.nowUs());
    } catch (refusal) {
      admitted.end(toStatus(refusal));
      throw restore ? restore(toStatus(refusal)) : refusal;
    }
  }

  /** See `Service`. The wait for a load is a call with no request, so that it is bounded and cancelled like any. */
  withModel(
    clientCall: ClientCall | undefined,
    name: string,
    version: string,
    use: (model: ModelDescription) => void,
    refuse: (refusal: StatusError) => void,
  ): void {
    const { catalog, onDemand, rollouts } = this.#parts.lifecycle;
    clientCall?.timing.asksFor(name);
    // Under a split, the request's calls go to the version that it was read by.
    const found = (): void => {
      const model =
        clientCall && rollouts.isUsed
          ? catalog.choose(name, versionOf(version), undefined, routingOf(clientCall))
          : catalog.serving(name, versionOf(version), undefined);
      if (clientCall) clientCall.readBy = model;
      use(model.description);
    };
    clientCall?.key?.permit(name);
    if (!onDemand?.mustLoad(name)) {
      found();
      return;
    }
    if (this.#closed) throw shuttingDown();
    clientCall?.key?.checkQuotas();
    const wait = new Call(BLANK_REQUEST, {
      respond: (response) => {
        using _accepted = lease;
        clientCall?.timing.calls.loadEnded(this.#parts.clock.nowUs());
        clientCall?.ended(true);
        if (response?.error && !clientCall?.closed) refuse(response.error);
      },
    });
    onDemand.enqueue(name, wait, () => {
      clientCall?.timing.calls.loadEnded(this.#parts.clock.nowUs());
      found();
      wait.respond(undefined, true);
    });
    const lease = this.accepted.take();
    if (!clientCall) return;
    clientCall.timing.calls.awaitsLoad(this.#parts.clock.nowUs());
    clientCall.accepted = true;
    clientCall.begin(wait, this.accepted);
  }
}

/** One call that a client makes to a model, with its trace and its options for the outputs. */
class AdmittedCall implements Responder {
  readonly call: Call;
  /** False while it waits for a load. */
  isSubmitted = false;
  readonly #clientCall: ClientCall;
  readonly #request: ClientRequest;
  readonly #parts: AdmissionParts;
  #reply: Reply;
  #trace: Trace | undefined;
  #recorded: RecordedCall | undefined;

  constructor(clientCall: ClientCall, request: ClientRequest, responder: Responder, parts: AdmissionParts) {
    this.call = new Call(toInferRequest(request), this, clientCall.context);
    const { timing } = clientCall;
    timing.asksFor(request.model);
    timing.bodyId = request.id;
    this.call.timer = timing.calls;
    this.#clientCall = clientCall;
    this.#request = request;
    this.#reply = responder;
    this.#parts = parts;
  }

  /** Finding the model and leasing it are one synchronous step. */
  submit(generation: Generation): void {
    const { call } = this;
    const { description: model } = generation;
    const { inputs, outputs, streaming } = this.#request;
    this.isSubmitted = true;
    if (model.decoupled && !streaming) throw needsStream(model.name);
    const convert =
      outputs.length > 0 && outputConverter(outputs, generation, this.#parts, this.#clientCall.timing);
    if (convert) {
      const responder = this.#reply;
      this.#reply = { convert, respond: (response, final) => responder.respond(response, final) };
    }
    this.#beginTrace(model);
    if (inputs.some(({ parameters }) => parameters)) {
      call.request = { ...call.request, inputs: inputs.map((input) => this.#withSharedData(input)) };
    }
    const { recorder } = this.#parts;
    this.#recorded =
      recorder && RecordedCall.sample(recorder, this.#clientCall, this.#request, call.request.inputs, model);
    this.#clientCall.reached(call, model);
    generation.submit(call);
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    if (response?.error) this.#trace?.fail?.(response.error);
    if (response?.error && response.error.code !== "CANCELLED") this.call.timer?.refused();
    this.#recorded?.respond(response, final, this.call.cancelled);
    this.#mark("SEND_START");
    try {
      this.#clientCall.respond(this.#reply, response, final);
    } catch (fault) {
      this.#clientCall.origin.fail(fault);
    }
    this.#mark("SEND_END");
    if (final) this.end(undefined);
  }

  end(refusal: StatusError | undefined): void {
    if (refusal) this.#trace?.fail?.(refusal);
    if (refusal) this.#recorded?.respond(errorResponse(refusal), true, false);
    this.#trace?.end();
    this.#clientCall.key?.callEnded();
    this.#clientCall.ended();
  }

  #beginTrace({ name, version }: ModelDescription): void {
    const { origin, arrivedUs, timing } = this.#clientCall;
    const traceOrigin = { arrivedUs, timing, traceHeaders: origin.headers };
    const trace = this.#parts.tracer.sample(name, version, this.#request.id, traceOrigin);
    if (!trace) return;
    this.#trace = trace;
    this.call.context = { ...this.call.context, trace };
    const reading = origin.protocol === "HTTP" ? "RECV" : "WAITREAD";
    trace.mark(`${origin.protocol}_${reading}_START`, arrivedUs);
    this.#mark(`${reading}_END`);
  }

  /** A copy, since the client could truncate its shared memory under a mapping. */
  #withSharedData(input: ClientInput): ClientInput {
    const slice = input.parameters && this.#parts.memory.locate(input.parameters, input.name);
    if (!slice) return input;
    if (input.data.length > 0)
      throw invalid(`input ${quote(input.name)} has both data and a shared memory region`);
    this.#clientCall.reserve(slice.byteSize);
    return { ...input, data: slice.read() };
  }

  #mark(moment: string): void {
    this.#trace?.mark(`${this.#clientCall.origin.protocol}_${moment}`, this.#parts.clock.nowUs());
  }
}

function routingOf(clientCall: ClientCall): Routing {
  const routing = clientCall.context.routing ?? { headers: clientCall.origin.headers };
  if (!clientCall.context.routing) clientCall.context = { ...clientCall.context, routing };
  return routing;
}

function needsStream(model: string): StatusError {
  return new StatusError(
    "UNSUPPORTED",
    "this call doesn't support models with decoupled transaction policy. Send the request to model " +
      `${quote(model)} on a gRPC stream, or to its generate_stream route.`,
  );
}
