import { inferenceOver, type Outgoing } from "../../../api/calls.ts";
import {
  decodeParameters,
  decodeTensor,
  decodeValue,
  encodeParameters,
  encodeTensor,
} from "../../../api/convert.ts";
import { show } from "../../../api/elements.ts";
import type { Inference, Parameters, Sequence } from "../../../api/inference.ts";
import type { ModelDefinition, ModelLog, ModelRequest } from "../../../api/model.ts";
import type { Tensor } from "../../../api/tensor.ts";
import { cancellation, messageOf, StatusError } from "../../../base/status.ts";
import {
  type CallControl,
  type InferResponse,
  type Responder,
  SEQUENCE_END,
  SEQUENCE_START,
} from "../../../contract/inference.ts";
import type { Tensor as WireTensor } from "../../../tensor/tensor.ts";
import type { WorkerCall } from "../../../worker/child/runtime.ts";
import type { ServerApi } from "../../../worker/child/server-api.ts";
import { Flag } from "../../../worker/frame.ts";

/** An initialized model. */
export interface LoadedModel {
  readonly name: string;
  readonly definition: ModelDefinition;
  readonly state: unknown;
  /** Whether tensors have a batch dimension. */
  readonly batches: boolean;
  readonly log: ModelLog;
  readonly server: ServerApi;
}

/** A call as the model sees it. Most requests use little of it, so each part is made when it is first read. */
export class Request implements ModelRequest<Record<string, Tensor>, unknown> {
  readonly inputs: Record<string, Tensor> = {};
  readonly #model: LoadedModel;
  readonly #call: WorkerCall;
  #parameters: Parameters | undefined;
  #responseParameters: Parameters | undefined;
  #abort: AbortController | undefined;
  #models: Inference | undefined;
  #openCalls: Set<CallControl> | undefined;
  #waitedFor: boolean;

  /** Copies the inputs, so the model may keep them. Throws a StatusError for one that it cannot take. */
  constructor(model: LoadedModel, call: WorkerCall) {
    this.#model = model;
    this.#call = call;
    this.#waitedFor = model.definition.stream === undefined && (model.definition.concurrency ?? 1) === 1;
    for (const input of call.request.inputs) {
      const spec = model.definition.inputs[input.name];
      if (spec) this.inputs[input.name] = decodeTensor("input", input, spec.datatype);
    }
  }

  get state(): unknown {
    return this.#model.state;
  }

  get log(): ModelLog {
    return this.#model.log;
  }

  get id(): string {
    return this.#call.request.id;
  }

  get requestedOutputs(): readonly string[] {
    return [...this.#call.request.outputs];
  }

  get parameters(): Parameters {
    this.#parameters ??= decodeParameters(this.#call.request.parameters);
    return this.#parameters;
  }

  get responseParameters(): Parameters {
    this.#responseParameters ??= {};
    return this.#responseParameters;
  }

  get sequence(): Required<Sequence> | undefined {
    const { sequenceId, flags } = this.#call.request;
    if (sequenceId === undefined) return undefined;
    return { id: decodeValue(sequenceId), start: !!(flags & SEQUENCE_START), end: !!(flags & SEQUENCE_END) };
  }

  get signal(): AbortSignal {
    this.#abort ??= new AbortController();
    if (this.#call.cancelled) this.#abort.abort(cancellation());
    return this.#abort.signal;
  }

  get models(): Inference {
    this.#models ??= inferenceOver((call, responder) => this.#send(call, responder));
    return this.#models;
  }

  /** Tells the model, and the models that it has called. */
  cancel(): void {
    for (const control of this.#openCalls ?? []) control.cancel();
    this.#abort?.abort(cancellation());
  }

  /** The model has returned: whatever it calls from now on holds up no execution. */
  returned(): void {
    this.#waitedFor = false;
  }

  /** Throws a StatusError if what the model gave is not what it declared. */
  responseOf(given: unknown): InferResponse {
    try {
      const parameters = encodeParameters(this.#responseParameters);
      return { outputs: this.#outputsOf(given), parameters, error: undefined, lease: undefined };
    } catch (fault) {
      throw new StatusError("INTERNAL", messageOf(fault));
    }
  }

  #outputsOf(given: unknown): WireTensor[] {
    if (typeof given !== "object" || given === null || Array.isArray(given) || ArrayBuffer.isView(given)) {
      throw new TypeError(`it gave ${show(given)} in place of an object with its outputs by name.`);
    }
    const { inputs, outputs: wanted } = this.#call.request;
    const outputs: WireTensor[] = [];
    for (const name of wanted) {
      const output = (given as Record<string, unknown>)[name];
      const spec = this.#model.definition.outputs[name];
      if (output === undefined || !spec) continue;
      const shape = this.#model.batches ? [inputs[0]?.shape[0] ?? 1, ...spec.dims] : spec.dims;
      outputs.push(encodeTensor("output", name, output, { datatype: spec.datatype, shape }));
    }
    return outputs;
  }

  #send({ model, version, request, streaming }: Outgoing, responder: Responder): CallControl {
    if (this.#call.cancelled) throw cancellation();
    this.#openCalls ??= new Set();
    const open = this.#openCalls;
    const flags = (streaming ? Flag.STREAM : 0) | (this.#waitedFor ? Flag.BLOCKING : 0);
    const control = this.#model.server.call({ model, version, traceOf: this.#call.id }, request, flags, {
      respond: (response, final) => {
        if (final) open.delete(control);
        responder.respond(response, final);
      },
    });
    open.add(control);
    return control;
  }
}
