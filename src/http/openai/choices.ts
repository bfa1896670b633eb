import { randomUUID } from "node:crypto";
import { toStatus } from "../../base/status.ts";
import { discard, type InferResponse, type Responder } from "../../contract/inference.ts";
import { EVENT_STREAM_HEADERS } from "../inference/event-stream.ts";
import type { Exchange } from "../transport/exchange.ts";
import { HTTP_STATUS } from "../transport/status.ts";
import { openAiError } from "./errors.ts";
import type { Progress, Transcript, Usage } from "./transcript.ts";

/** About what the objects of one log probability take. */
const LOGPROB_BYTES = 200;
const MAX_UNWRITTEN = 16 * 1024;

/** Writes one route's answer. */
export interface AnswerWriter {
  readonly id: string;
  /** Whether a stream ends with all that it has said, which must then be kept. */
  readonly repeatsStream?: boolean;
  /** In a stream, it gives the events for this. */
  add(choice: number, progress: Progress): string;
  /** The whole answer as JSON, or the last events of a stream. */
  end(usage: Usage | undefined): string;
  /** The last events of a stream that fails. `error` is OpenAI's JSON for it. */
  fail(error: string): string;
}

export function newId(prefix: string): string {
  return prefix + randomUUID().replaceAll("-", "");
}

/** OpenAI refuses one of over 40 characters, should a conversation move there. */
export function newCallId(): string {
  return newId("call_");
}

export function event(json: string): string {
  return `data: ${json}\n\n`;
}

/** Turns the responses to a request's calls, one call for each choice, into its answer. */
export class Choices {
  readonly #exchange: Exchange;
  readonly #writer: AnswerWriter;
  readonly #transcripts: readonly Transcript[];
  readonly #stream: boolean;
  readonly #perPrompt: number;
  #streaming = false;
  /** The events of responses that arrive together leave in one write. */
  #unwritten = "";

  constructor(
    exchange: Exchange,
    writer: AnswerWriter,
    transcripts: readonly Transcript[],
    { stream, n }: { stream: boolean; n: number },
  ) {
    this.#exchange = exchange;
    this.#writer = writer;
    this.#transcripts = transcripts;
    this.#stream = stream;
    this.#perPrompt = n;
  }

  responderFor(choice: number): Responder {
    return {
      respond: (response, final) => {
        try {
          if (this.#exchange.open) this.#add(choice, response, final);
        } catch (thrown) {
          this.#fail(thrown);
        } finally {
          discard(response);
        }
      },
    };
  }

  #add(choice: number, response: InferResponse | undefined, final: boolean): void {
    const transcript = this.#transcripts[choice] as Transcript;
    if (transcript.finished) return;
    const progress = transcript.add(response, final);
    let events = this.#writer.add(choice, progress);
    const isLast = transcript.finished && this.#transcripts.every(({ finished }) => finished);
    if (!isLast && (!this.#stream || this.#writer.repeatsStream))
      this.#exchange.call.reserve(sizeOf(progress));
    if (!this.#stream) {
      if (isLast) this.#exchange.sendJson(this.#writer.end(this.#usage()));
      return;
    }
    if (isLast) events += this.#writer.end(this.#usage());
    // The head waits for the first response, so that a request which fails at once gets a status.
    this.#streaming = true;
    this.#exchange.startStream(200, EVENT_STREAM_HEADERS);
    if (this.#unwritten === "") process.nextTick(this.#write);
    this.#unwritten += events;
    if (isLast || this.#unwritten.length >= MAX_UNWRITTEN) this.#write();
    if (isLast) this.#exchange.endStream();
  }

  readonly #write = (): void => {
    const events = this.#unwritten;
    this.#unwritten = "";
    if (events !== "") this.#exchange.write(Buffer.from(events));
  };

  /** A prompt counts once, however many choices it has. */
  #usage(): Usage | undefined {
    const all = this.#transcripts.map(({ usage }) => usage);
    if (!all.every((usage) => usage !== undefined)) return undefined;
    const prompts = all.filter((_, choice) => choice % this.#perPrompt === 0);
    const sum = (usages: Usage[], key: keyof Usage): number =>
      usages.reduce((total, usage) => total + (usage[key] ?? 0), 0);
    const cached = all[0]?.cached === undefined ? undefined : sum(prompts, "cached");
    return {
      prompt: sum(prompts, "prompt"),
      cached,
      answer: sum(all, "answer"),
      reasoning: sum(all, "reasoning"),
    };
  }

  #fail(thrown: unknown): void {
    if (!this.#streaming) {
      this.#exchange.fail(thrown);
      return;
    }
    this.#exchange.logFault(thrown);
    const error = toStatus(thrown);
    this.#unwritten += this.#writer.fail(openAiError(error.message, HTTP_STATUS[error.code], error));
    this.#write();
    this.#exchange.endStream();
  }
}

function sizeOf({ parts, logprobs }: Progress): number {
  let bytes = 0;
  for (const { text } of parts) bytes += Buffer.byteLength(text);
  for (const { top_logprobs } of logprobs) bytes += (top_logprobs.length + 1) * LOGPROB_BYTES;
  return bytes;
}
