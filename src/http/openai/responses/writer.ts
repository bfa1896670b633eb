import type { Part } from "../../../chat/answer-reader.ts";
import { type AnswerWriter, event, newId } from "../choices.ts";
import type { TokenLogprobs } from "../engines/engine.ts";
import type { Progress, Usage } from "../transcript.ts";
import { callItem, type ItemStatus, messageItem, type OutputItem, reasoningItem } from "./items.ts";
import type { RecentItems } from "./recent-items.ts";

/** Clients require the counts, so a model that has none reports these. */
const NO_USAGE: Usage = { prompt: 0, cached: 0, answer: 0, reasoning: 0 };

interface OpenItem {
  readonly item: OutputItem;
  readonly kind: Part["kind"];
  readonly logprobs: TokenLogprobs[];
  text: string;
}

/** Writes a response, whole or as events. */
export class ResponseWriter implements AnswerWriter {
  readonly id = newId("resp_");
  readonly repeatsStream = true;
  readonly #echoed: object;
  readonly #stream: boolean;
  readonly #recent: RecentItems | undefined;
  readonly #createdAt = Math.floor(Date.now() / 1000);
  readonly #output: object[] = [];
  #open: OpenItem | undefined;
  /** Of tokens whose text is still held back. */
  #logprobs: TokenLogprobs[] = [];
  #isCutShort = false;
  #sequenceNumber = 0;
  #events = "";

  /** `echoed` are the request's fields that a response repeats. */
  constructor(echoed: object, stream: boolean, recent: RecentItems | undefined) {
    this.#echoed = echoed;
    this.#stream = stream;
    this.#recent = recent;
    for (const type of ["created", "in_progress"])
      this.#send(`response.${type}`, { response: this.#response("in_progress") });
  }

  add(_: number, { parts, logprobs, finishReason }: Progress): string {
    for (const token of logprobs) this.#logprobs.push(token);
    for (const { kind, text } of parts) {
      if (kind === "call") this.#begin("arguments", callItem(text));
      else this.#append(kind, text);
    }
    if (parts.length > 0) this.#logprobs = [];
    this.#isCutShort = finishReason === "length";
    return this.#takeEvents();
  }

  end(usage: Usage | undefined): string {
    const status = this.#isCutShort ? "incomplete" : "completed";
    if (!this.#open) this.#begin("text", messageItem());
    this.#close(status);
    const response = {
      ...this.#response(status),
      incomplete_details: this.#isCutShort ? { reason: "max_output_tokens" } : null,
      usage: usageOf(usage ?? NO_USAGE),
    };
    this.#send(`response.${status}`, { response });
    return this.#stream ? this.#takeEvents() : JSON.stringify(response);
  }

  /** Some clients look for the error in the event itself, and some in a member of it. */
  fail(json: string): string {
    const { error } = JSON.parse(json);
    const nested = { ...error, code: error.code ?? error.type };
    this.#send("error", { code: nested.code, message: error.message, param: error.param, error: nested });
    const failed = { ...this.#response("failed"), error: { code: "server_error", message: error.message } };
    this.#send("response.failed", { response: failed });
    return this.#takeEvents();
  }

  #begin(kind: Part["kind"], item: OutputItem): OpenItem {
    this.#close("completed");
    this.#open = { item, kind, text: "", logprobs: [] };
    this.#send("response.output_item.added", {
      output_index: this.#output.length,
      item: item.json("", [], "in_progress"),
    });
    if (item.part)
      this.#send("response.content_part.added", { ...this.#placeOf(item), part: item.part("", []) });
    return this.#open;
  }

  #append(kind: Part["kind"], delta: string): void {
    const open =
      this.#open?.kind === kind
        ? this.#open
        : this.#begin(kind, kind === "text" ? messageItem() : reasoningItem());
    const logprobs = kind === "text" ? this.#logprobs.splice(0) : undefined;
    open.text += delta;
    for (const token of logprobs ?? []) open.logprobs.push(token);
    this.#send(`${open.item.events}.delta`, { ...this.#placeOf(open.item), delta, logprobs });
  }

  #close(status: ItemStatus): void {
    if (!this.#open) return;
    const { item, kind, text, logprobs } = this.#open;
    const part = item.part?.(text, logprobs);
    const json = item.json(text, part ? [part] : [], status);
    this.#send(`${item.events}.done`, {
      ...this.#placeOf(item),
      ...item.done(text),
      ...(kind === "text" && { logprobs }),
    });
    if (part) this.#send("response.content_part.done", { ...this.#placeOf(item), part });
    this.#send("response.output_item.done", { output_index: this.#output.length, item: json });
    this.#output.push(json);
    this.#recent?.add(item.id, item.asMessage(text));
    this.#open = undefined;
  }

  #placeOf(item: OutputItem): object {
    return { item_id: item.id, output_index: this.#output.length, ...(item.part && { content_index: 0 }) };
  }

  #response(status: string): object {
    return {
      id: this.id,
      object: "response",
      created_at: this.#createdAt,
      status,
      error: null,
      incomplete_details: null,
      ...this.#echoed,
      output: this.#output,
      usage: null,
    };
  }

  #send(type: string, members: object): void {
    if (!this.#stream) return;
    this.#events += `event: ${type}\n${event(JSON.stringify({ type, sequence_number: this.#sequenceNumber++, ...members }))}`;
  }

  #takeEvents(): string {
    const events = this.#events;
    this.#events = "";
    return events;
  }
}

function usageOf({ prompt, cached = 0, answer, reasoning }: Usage): object {
  return {
    input_tokens: prompt,
    // OpenAI's client requires the second, which is for billing.
    input_tokens_details: { cached_tokens: cached, cache_write_tokens: 0 },
    output_tokens: answer,
    output_tokens_details: { reasoning_tokens: reasoning },
    total_tokens: prompt + answer,
  };
}
