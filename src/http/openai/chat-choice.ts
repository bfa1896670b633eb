import { newCallId } from "./choices.ts";
import type { ChoiceWriter } from "./completion-writer.ts";
import type { TokenLogprobs } from "./engines/engine.ts";
import type { Progress } from "./transcript.ts";

/** In a stream, only a call's first piece has its id, type and name. */
interface CallPiece {
  readonly index: number;
  readonly id?: string;
  readonly type?: "function";
  readonly function: { readonly name?: string; arguments: string };
}

/** One choice of a chat completion: its message, or the deltas that add up to it. */
export class ChatChoice implements ChoiceWriter {
  readonly #logprobs: TokenLogprobs[] | undefined;
  #content = "";
  #reasoning = "";
  readonly #calls: CallPiece[] = [];
  #callCount = 0;
  #isFirst = true;

  constructor(hasLogprobs: boolean) {
    this.#logprobs = hasLogprobs ? [] : undefined;
  }

  add({ parts, logprobs }: Progress): void {
    for (const { kind, text } of parts) {
      const last = this.#calls.at(-1);
      if (kind === "text") this.#content += text;
      else if (kind === "reasoning") this.#reasoning += text;
      else if (kind === "call")
        this.#calls.push({
          index: this.#callCount++,
          id: newCallId(),
          type: "function",
          function: { name: text, arguments: "" },
        });
      else if (last) last.function.arguments += text;
      else this.#calls.push({ index: this.#callCount - 1, function: { arguments: text } });
    }
    for (const token of logprobs) this.#logprobs?.push(token);
  }

  take(stream: boolean): object | undefined {
    const [content, reasoning, isFirst] = [this.#content, this.#reasoning, this.#isFirst];
    // LlamaIndex reads only the first call of a chunk, since OpenAI never sends two.
    const calls = this.#calls.splice(0, stream ? 1 : this.#calls.length);
    const tokens = this.#logprobs?.splice(0);
    if (!isFirst && content === "" && reasoning === "" && calls.length === 0 && !tokens?.length)
      return undefined;
    this.#content = this.#reasoning = "";
    this.#isFirst = false;
    const logprobs = tokens ? { content: tokens, refusal: null } : null;
    const more = {
      ...(reasoning && { reasoning_content: reasoning }),
      ...(calls.length > 0 && { tool_calls: stream ? calls : calls.map(({ index: _, ...call }) => call) }),
    };
    if (stream)
      return {
        delta: { ...(isFirst ? { role: "assistant", content } : content && { content }), ...more },
        logprobs,
      };
    const isOnlyCalls = content === "" && calls.length > 0;
    return {
      message: { role: "assistant", content: isOnlyCalls ? null : content, refusal: null, ...more },
      logprobs,
    };
  }
}
