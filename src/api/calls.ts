/** `infer` and `stream`, written once for every way of reaching a model. */
import { Deferred } from "../base/deferred.ts";
import { Queue } from "../base/queue.ts";
import { invalid, quote, StatusError } from "../base/status.ts";
import {
  BLANK_REQUEST,
  type CallControl,
  discard,
  type InferRequest,
  type InferResponse,
  type Responder,
  SEQUENCE_END,
  SEQUENCE_START,
  type SequenceId,
} from "../contract/inference.ts";
import { decodeParameters, decodeTensor, encodeParameters, encodeTensor, encodeValue } from "./convert.ts";
import { show } from "./elements.ts";
import type { Inference, InferOptions, InferResult, Inputs, Sequence } from "./inference.ts";
import type { Tensor } from "./tensor.ts";

export interface Outgoing {
  readonly model: string;
  /** -1 is the highest that is ready. */
  readonly version: number;
  /** Its inputs may be views of the caller's arrays: copy them before returning. */
  readonly request: InferRequest;
  readonly streaming: boolean;
}

/** As `Target.submit`: a refusal may be thrown, and the responder may be called before this returns. */
export type Send = (call: Outgoing, responder: Responder) => CallControl;

type Result = InferResult<Record<string, Tensor>>;

/** A stream is paused while this many responses, or this many bytes, are unread. */
const PAUSE_AT_RESPONSES = 64;
const PAUSE_AT_BYTES = 4 * 1024 * 1024;

export function inferenceOver(send: Send): Inference {
  async function infer(model: string, inputs: Inputs, options: InferOptions = {}): Promise<Result> {
    const responses = new Responses(send, outgoing(model, inputs, options, false), options);
    try {
      const result = await responses.next();
      const missing = Object.keys(options.outputs ?? {}).find((name) => !result?.outputs[name]);
      if (missing === undefined) return result ?? { outputs: {}, parameters: {} };
      throw new StatusError("INTERNAL", `model ${quote(model)} did not return the output ${quote(missing)}.`);
    } finally {
      responses.close();
    }
  }

  async function* stream(model: string, inputs: Inputs, options: InferOptions = {}): AsyncGenerator<Result> {
    const responses = new Responses(send, outgoing(model, inputs, options, true), options);
    try {
      for (let result = await responses.next(); result; result = await responses.next()) yield result;
    } finally {
      responses.close();
    }
  }

  // The declared outputs are checked as they arrive, which the compiler cannot see.
  return { infer, stream } as Inference;
}

function outgoing(model: string, inputs: Inputs, options: InferOptions, streaming: boolean): Outgoing {
  const { version = -1, id = "", outputs = {}, parameters, sequence } = options;
  if (!Number.isSafeInteger(version)) throw invalid(`the version is ${show(version)}. Use a whole number.`);
  const request: InferRequest = {
    ...BLANK_REQUEST,
    id: String(id),
    inputs: Object.entries(inputs)
      .filter(([, input]) => input !== undefined)
      .map(([name, input]) => encodeTensor("input", name, input)),
    outputs: Object.keys(outputs),
    parameters: encodeParameters(parameters),
    sequenceId: sequence && sequenceIdOf(sequence),
    flags: (sequence?.start ? SEQUENCE_START : 0) | (sequence?.end ? SEQUENCE_END : 0),
  };
  return { model, version, request, streaming };
}

function sequenceIdOf(sequence: Sequence): SequenceId {
  const id = encodeValue("sequence_id", sequence.id);
  if ((typeof id === "string" && id !== "") || (typeof id === "bigint" && id > 0n)) return id;
  throw invalid(`the sequence's id is ${show(sequence.id)}. Use a whole number above 0, or a string.`);
}

/** The responses of one request, from their arrival until they are read. */
class Responses implements Responder {
  readonly #options: InferOptions;
  readonly #control: CallControl | undefined;
  readonly #unread = new Queue<{ readonly result: Result; readonly bytes: number }>();
  #unreadBytes = 0;
  #paused = false;
  /** The sender has given its final response. */
  #complete = false;
  /** What follows the unread responses. */
  #end: { readonly failure?: unknown } | undefined;
  #arrival: Deferred | undefined;

  constructor(send: Send, call: Outgoing, options: InferOptions) {
    this.#options = options;
    options.signal?.throwIfAborted();
    this.#control = send(call, this);
    options.signal?.addEventListener("abort", this.#abort);
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    this.#complete = final;
    try {
      if (response && !this.#end) this.#keep(response);
      if (final) this.#end ??= {};
    } catch (failure) {
      this.#end = { failure };
      if (!final) this.#control?.cancel();
    }
    discard(response);
    this.#arrival?.resolve();
  }

  /** Undefined at the end. */
  async next(): Promise<Result | undefined> {
    while (this.#unread.size === 0 && !this.#end) {
      this.#setPaused(false);
      this.#arrival = new Deferred();
      await this.#arrival.promise;
    }
    this.#options.signal?.throwIfAborted();
    const first = this.#unread.shift();
    if (!first && this.#end && "failure" in this.#end) throw this.#end.failure;
    this.#unreadBytes -= first?.bytes ?? 0;
    return first?.result;
  }

  close(): void {
    this.#options.signal?.removeEventListener("abort", this.#abort);
    this.#end ??= {};
    if (!this.#complete) this.#control?.cancel();
  }

  readonly #abort = (): void => {
    this.close();
    this.#arrival?.resolve();
  };

  #keep({ error, outputs, parameters }: InferResponse): void {
    if (error) throw error;
    const declared = this.#options.outputs;
    const tensors = outputs.map((each) => [each.name, decodeTensor("output", each, declared?.[each.name])]);
    const bytes = outputs.reduce((sum, { data }) => sum + data.length, 0);
    const result = { outputs: Object.fromEntries(tensors), parameters: decodeParameters(parameters) };
    this.#unread.push({ result, bytes });
    this.#unreadBytes += bytes;
    if (this.#unread.size >= PAUSE_AT_RESPONSES || this.#unreadBytes >= PAUSE_AT_BYTES) this.#setPaused(true);
  }

  #setPaused(paused: boolean): void {
    if (this.#paused === paused || this.#complete || !this.#control) return;
    this.#paused = paused;
    this.#control.setPaused(paused);
  }
}
