import type { JSX } from "preact";
import { amount, counted, duration } from "../../ui/format.ts";
import { joined, type Steps } from "../steps.ts";
import type { StreamedAnswer } from "./answer.ts";

const LONGEST_SHOWN = 20_000;

interface Chunk {
  readonly choices: readonly {
    readonly text?: string;
    readonly delta?: {
      readonly content?: string;
      readonly reasoning_content?: string;
      readonly tool_calls?: unknown;
    };
    readonly finish_reason: string | null;
  }[];
  readonly usage?: { readonly completion_tokens: number } | null;
}

/** A streamed completion, of a chat or of a prompt. */
export class Generation implements StreamedAnswer {
  readonly fileName = "completion.txt";
  readonly grows = true;
  text = "";
  reasoning = "";
  #pieces = 0;
  #firstUs = 0;
  #lastUs = 0;
  #tokens: number | undefined;
  #isCutShort = false;

  get isEmpty(): boolean {
    return this.#pieces === 0;
  }

  add(event: string, elapsedUs: number): void {
    if (event === "[DONE]") return;
    const { choices, usage } = JSON.parse(event) as Chunk;
    this.#tokens = usage?.completion_tokens ?? this.#tokens;
    for (const { text, delta, finish_reason } of choices) {
      const calls = delta?.tool_calls ? `${JSON.stringify(delta.tool_calls)}\n` : "";
      const [said, thought] = [(text ?? delta?.content ?? "") + calls, delta?.reasoning_content ?? ""];
      this.#isCutShort ||= finish_reason === "length";
      if (said === "" && thought === "") continue;
      this.text += said;
      this.reasoning += thought;
      if (this.#pieces++ === 0) this.#firstUs = elapsedUs;
      this.#lastUs = elapsedUs;
    }
  }

  /** Until the model has told its count, if it ever does, a piece of the stream stands for a token. */
  figures(): string[] {
    if (this.#pieces === 0 || (this.#pieces === 1 && this.#tokens === undefined)) return [];
    const tokens = this.#tokens ?? this.#pieces;
    const about = this.#tokens === undefined ? "about " : "";
    // The wait for the first token is the prompt's. Tokens that come all at once tell no more than the whole time.
    const spanUs = this.#lastUs - this.#firstUs;
    const perUs = spanUs > 1000 * this.#pieces ? (tokens - 1) / spanUs : tokens / this.#lastUs;
    return [
      about + counted(tokens, "token"),
      `${about}${amount(perUs * 1e6)} tokens a second`,
      `first after ${duration(this.#firstUs)}`,
      ...(this.#isCutShort ? ["cut short by the limit on tokens"] : []),
    ];
  }

  view(): JSX.Element | undefined {
    return this.isEmpty ? undefined : <Said text={this.text} reasoning={this.reasoning} />;
  }

  whole(): Steps<string> {
    return joined(1, () => this.text, "");
  }
}

export function Said({ text, reasoning }: { text: string; reasoning?: string }): JSX.Element {
  const end = (whole: string): string =>
    whole.length > LONGEST_SHOWN ? `…${whole.slice(-LONGEST_SHOWN)}` : whole;
  return (
    <>
      {reasoning && (
        <details class="muted" open={text === ""}>
          <summary>Reasoning</summary>
          <p class="said">{end(reasoning)}</p>
        </details>
      )}
      <p class="said">{end(text)}</p>
    </>
  );
}
