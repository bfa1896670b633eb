import { systemClock, US_PER_SECOND } from "../../../base/clock.ts";
import { Recent } from "../../../base/recent.ts";
import { cancellation, invalid, quote, toStatus } from "../../../base/status.ts";
import { OWN_PARAMETERS } from "../../../config/own-parameters.ts";
import { errorResponse } from "../../../contract/inference.ts";
import { compileForm } from "../../../grammar/compile.ts";
import type { Form } from "../../../grammar/form.ts";
import type { Runtime, WorkerCall } from "../../../worker/child/runtime.ts";
import type { ServerApi } from "../../../worker/child/server-api.ts";
import { Completion, type CompletionParts } from "./completion.ts";
import { Outbox } from "./outbox.ts";
import { type CompletionRequest, type Defaults, readRequest } from "./request.ts";
import type { Scheduler } from "./scheduler.ts";
import type { Tokenizer } from "./tokenizer.ts";

/** While steps go on and nothing else changes: how often the server hears so, and how often it gets metrics. */
const REPORT_EVERY_US = US_PER_SECOND / 10;
const METRICS_EVERY_US = US_PER_SECOND;
/** A request that did not fit may leave the queue, so the next is tried after this even if none has ended. */
const RETRY_US = US_PER_SECOND / 2;
/** For the server to offer the next call, so that those which came together start in one step. */
const NEXT_OFFER_MS = 2;
/** A long prompt is tokenized in turns of this length, with steps between them. */
const TOKENIZING_TURN_US = US_PER_SECOND / 20;
const GRAMMAR_CACHE_CHARACTERS = 8 * 1024 * 1024;

export interface RuntimeParts extends Omit<CompletionParts, "ended" | "clock" | "outbox"> {
  readonly scheduler: Scheduler;
  readonly tokenizer: Tokenizer;
  readonly server: ServerApi;
  readonly defaults: Defaults;
}

/** Admits calls, and runs steps between the turns of the event loop, in which cancellations and pauses arrive. */
export class LlamaRuntime implements Runtime, Disposable {
  readonly #parts: RuntimeParts & CompletionParts;
  /** An agent sends the same tools with every turn, and no token is made while they compile. */
  readonly #grammars = new Recent<string>(GRAMMAR_CACHE_CHARACTERS);
  #cancelStep: (() => void) | undefined;
  #fullUntilUs = 0;
  #stepUs = 0;
  #reportedUs = 0;
  #metricsUs = 0;
  #said = "";

  constructor(parts: RuntimeParts) {
    const ended = (): void => {
      this.#fullUntilUs = 0;
    };
    this.#parts = { ...parts, clock: systemClock, outbox: new Outbox(systemClock), ended };
    this.#report();
  }

  async execute([call]: readonly WorkerCall[]): Promise<void> {
    if (!call) return;
    try {
      await this.#admit(call);
    } catch (thrown) {
      call.respond(errorResponse(toStatus(thrown)), true);
    }
    this.#proceed(call.queue?.hasMore === true && this.#hasRoom());
  }

  [Symbol.dispose](): void {
    this.#cancelStep?.();
  }

  async #admit(call: WorkerCall): Promise<void> {
    const { scheduler, defaults, vocabulary } = this.#parts;
    const request = readRequest(call.request, defaults, vocabulary.size);
    const grammar = request.form && this.#compile(request.form);
    const prompt = await this.#encode(request, call);
    if (call.cancelled) throw cancellation();
    const completion = new Completion(call, request, prompt, grammar, this.#parts);
    if (!scheduler.add(completion)) {
      completion[Symbol.dispose]();
      call.decline();
      this.#fullUntilUs = systemClock.nowUs() + RETRY_US;
      return;
    }
    call.changed = () => {
      this.#fullUntilUs = 0;
      if (call.cancelled) {
        scheduler.remove(completion);
        completion.fail(cancellation());
      }
      this.#proceed(false);
    };
  }

  #compile(form: Form): string {
    const key = JSON.stringify(form);
    const known = this.#grammars.get(key);
    if (known) return known;
    const grammar = compileForm(form);
    this.#grammars.add(key, grammar, grammar.length);
    return grammar;
  }

  /** The first words are OpenAI's, which clients look for. */
  async #encode({ prompt, literal }: CompletionRequest, call: WorkerCall): Promise<number[]> {
    const { tokenizer, contextLength, plan } = this.#parts;
    const tokens: number[] = [];
    let isWhole = true;
    let turnStartUs = systemClock.nowUs();
    for (const piece of tokenizer.encode(prompt, literal)) {
      // Up to here, the count tells a client how much to cut.
      isWhole = tokens.push(...piece) < 2 * contextLength;
      if (!isWhole) break;
      if (systemClock.nowUs() - turnStartUs < TOKENIZING_TURN_US) continue;
      await new Promise(setImmediate);
      if (call.cancelled) throw cancellation();
      turnStartUs = systemClock.nowUs();
    }
    if (tokens.length === 0)
      throw invalid(`the prompt is empty, and model ${quote(plan.model)} has no token to start from`);
    if (tokens.length < contextLength) return tokens;
    throw invalid(
      `This model's maximum context length is ${contextLength} tokens. However, the prompt has ` +
        `${isWhole ? "" : "at least "}${tokens.length}, which leaves no room for an answer. Shorten it, or raise the ` +
        `parameter '${OWN_PARAMETERS.contextLength}' of model ${quote(plan.model)}.`,
    );
  }

  #hasRoom(): boolean {
    return this.#parts.scheduler.hasFreeSlot && systemClock.nowUs() >= this.#fullUntilUs;
  }

  #proceed(expectsOffer: boolean): void {
    const { outbox, scheduler } = this.#parts;
    outbox.sendBefore(scheduler.isSteady ? this.#stepUs : Number.POSITIVE_INFINITY);
    this.#report();
    this.#cancelStep?.();
    this.#cancelStep = undefined;
    if (!scheduler.hasWork) return;
    if (expectsOffer) {
      const timer = setTimeout(this.#step, NEXT_OFFER_MS);
      this.#cancelStep = () => clearTimeout(timer);
    } else {
      const immediate = setImmediate(this.#step);
      this.#cancelStep = () => clearImmediate(immediate);
    }
  }

  readonly #step = (): void => {
    const { scheduler, server } = this.#parts;
    server.flush();
    const startUs = systemClock.nowUs();
    scheduler.step();
    this.#stepUs = systemClock.nowUs() - startUs;
    this.#proceed(false);
    server.flush();
  };

  #report(): void {
    const { scheduler, server, metrics, outbox } = this.#parts;
    const message = { op: "steps", hasRoom: this.#hasRoom(), isWorking: scheduler.hasWork } as const;
    const state = `${message.hasRoom} ${scheduler.runningCount} ${message.isWorking}`;
    const nowUs = systemClock.nowUs();
    // It goes with tokens that leave anyway, so that it wakes the server no more often.
    const isDue = nowUs - this.#reportedUs >= REPORT_EVERY_US && outbox.isEmpty;
    const isNews = state !== this.#said || !message.isWorking;
    if (!isNews && !isDue) return;
    this.#said = state;
    this.#reportedUs = nowUs;
    server.notify(message);
    if (!isNews && nowUs - this.#metricsUs < METRICS_EVERY_US) return;
    this.#metricsUs = nowUs;
    metrics.report(scheduler);
  }
}
