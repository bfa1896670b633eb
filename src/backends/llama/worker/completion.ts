import type { Clock } from "../../../base/clock.ts";
import { type StatusError, toStatus } from "../../../base/status.ts";
import { StopScanner } from "../../../chat/stop-scanner.ts";
import { errorResponse, NO_PARAMETERS, type Parameters } from "../../../contract/inference.ts";
import { packStrings } from "../../../tensor/strings.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import type { WorkerCall } from "../../../worker/child/runtime.ts";
import { type InstancePlan, OUTPUTS } from "../plan.ts";
import { logprobsOf } from "./logprobs.ts";
import type { TokenMetrics } from "./metrics.ts";
import type { Outbox } from "./outbox.ts";
import type { CompletionRequest } from "./request.ts";
import { Sampler, type SamplerParts } from "./sampler.ts";
import type { Task } from "./scheduler.ts";

export interface CompletionParts extends SamplerParts {
  readonly plan: InstancePlan;
  readonly contextLength: number;
  readonly clock: Clock;
  readonly outbox: Outbox;
  readonly metrics: TokenMetrics;
  /** The completion has sent its last response. */
  ended(): void;
}

/** One request, from its prompt's tokens to its last response. */
export class Completion implements Task, Disposable {
  readonly tokens: number[];
  readonly maxLength: number;
  computedTokens = 0;
  readonly #call: WorkerCall;
  readonly #request: CompletionRequest;
  readonly #parts: CompletionParts;
  readonly #sampler: Sampler;
  readonly #promptLength: number;
  readonly #scanner: StopScanner;
  /** A token may end in the middle of a character. */
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #cachedTokens = 0;
  #lastTokenUs: number;
  /** These three are yet to be sent. */
  #text: string;
  #count = 0;
  #logprobs: object[] = [];

  constructor(
    call: WorkerCall,
    request: CompletionRequest,
    prompt: number[],
    grammar: string | undefined,
    parts: CompletionParts,
  ) {
    this.tokens = prompt;
    this.maxLength = Math.min(prompt.length + request.maxTokens, parts.contextLength);
    this.#call = call;
    this.#request = request;
    this.#parts = parts;
    this.#promptLength = prompt.length;
    this.#scanner = new StopScanner(request.stops);
    this.#text = request.echo ? request.prompt : "";
    this.#lastTokenUs =
      parts.clock.nowUs() - (call.queue ? Math.max(Date.now() - call.queue.sinceMs, 0) * 1000 : 0);
    this.#sampler = new Sampler(parts, request.sampling, grammar);
  }

  get owner(): string | undefined {
    return this.#call.keyName;
  }

  get paused(): boolean {
    return this.#call.paused;
  }

  advance(logits: Float32Array): boolean {
    const { vocabulary, plan, outbox } = this.#parts;
    const { logprobs, stream, stops } = this.#request;
    // They are the model's own, so they are taken before the sampler changes any.
    const raw = logprobs === undefined ? undefined : logits.slice();
    let token: number;
    try {
      token = this.#sampler.next(logits);
    } catch (thrown) {
      this.fail(toStatus(thrown));
      return false;
    }
    this.#measure();
    this.tokens.push(token);
    const isEnding = vocabulary.endings.has(token);
    const isLast = isEnding || this.tokens.length >= this.maxLength;
    const listed = raw && !isEnding ? logprobsOf(raw, token, logprobs ?? 0, vocabulary) : undefined;
    // Only a stop sequence needs the text now.
    const text = stops.length > 0 ? this.#textOf(token, isLast) : undefined;
    const reason = isEnding || this.#scanner.stopped ? "stop" : isLast ? "length" : "";
    const isSent = reason !== "" || (stream && plan.decoupled);
    const isFirst = this.tokens.length === this.#promptLength + 1;
    outbox.add(() => {
      this.#text += text ?? this.#textOf(token, isLast);
      this.#count += 1;
      if (listed) this.#logprobs.push(listed);
      if (isSent) this.#send(reason);
    }, !reason && !isFirst);
    if (reason) this.#end();
    return !reason;
  }

  fail(error: StatusError): void {
    this.#parts.outbox.add(
      () => this.#call.respond({ ...errorResponse(error), parameters: this.#unreported() }, true),
      false,
    );
    this.#end();
  }

  [Symbol.dispose](): void {
    this.#sampler[Symbol.dispose]();
  }

  /** So that a key pays for a request that it cancels. The server takes these out of the response. */
  #unreported(): Parameters {
    if (this.owner === undefined) return NO_PARAMETERS;
    const hasRead = this.tokens.length > this.#promptLength;
    return new Map([
      ["num_input_tokens", hasRead ? this.#promptLength : Math.min(this.computedTokens, this.#promptLength)],
      ["num_output_tokens", this.#count],
    ]);
  }

  #end(): void {
    this[Symbol.dispose]();
    this.#parts.ended();
  }

  #textOf(token: number, isLast: boolean): string {
    const { vocabulary } = this.#parts;
    const bytes = vocabulary.endings.has(token)
      ? undefined
      : vocabulary.bytesOf(token, this.#request.showsControls);
    return this.#scanner.push(this.#decoder.decode(bytes, { stream: !isLast }), isLast);
  }

  #measure(): void {
    const { clock, metrics } = this.#parts;
    const nowUs = clock.nowUs();
    if (this.tokens.length === this.#promptLength) {
      this.#cachedTokens = Math.max(this.#promptLength - this.computedTokens, 0);
      metrics.firstToken(nowUs - this.#lastTokenUs, this.#promptLength, this.#cachedTokens);
    } else {
      metrics.nextToken(nowUs - this.#lastTokenUs);
    }
    this.#lastTokenUs = nowUs;
  }

  /** Every response has every output, because an ensemble needs each one that it maps. */
  #send(reason: string): void {
    const values: Record<keyof typeof OUTPUTS, string | number> = {
      text_output: this.#text,
      finish_reason: reason,
      num_input_tokens: this.#promptLength,
      num_cached_tokens: this.#cachedTokens,
      num_output_tokens: this.#count,
      logprobs: JSON.stringify(this.#logprobs),
    };
    const outputs = (this.#call.request.outputs as (keyof typeof OUTPUTS)[]).map((name): Tensor => {
      const value = values[name];
      const data =
        typeof value === "string" ? packStrings([value]) : Buffer.from(Uint32Array.of(value).buffer);
      return { name, datatype: OUTPUTS[name], shape: this.#parts.plan.shape, data };
    });
    this.#call.respond(
      { outputs, parameters: NO_PARAMETERS, error: undefined, lease: undefined },
      reason !== "",
    );
    this.#text = "";
    this.#count = 0;
    this.#logprobs = [];
  }
}
