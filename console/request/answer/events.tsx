import type { JSX } from "preact";
import { counted } from "../../ui/format.ts";
import { cut } from "../draft.ts";
import { joined, type Steps } from "../steps.ts";
import type { StreamedAnswer } from "./answer.ts";

const MOST_SHOWN = 100;
const LONGEST_LINE = 300;
/** A stream may never end, so beyond these its oldest responses go. */
const MOST_CHARACTERS = 128_000_000;
const MOST_RESPONSES = 1_000_000;
const IDENTITY = /"model_name":"(?:[^"\\]|\\.)*","model_version":"\d+",?/;

/** The responses of `generate_stream`, kept as the text that they came in. */
export class EventLog implements StreamedAnswer {
  readonly fileName = "responses.jsonl";
  readonly grows = true;
  #events: string[] = [];
  #characters = 0;
  #dropped = 0;

  add(event: string): void {
    this.#events.push(event);
    this.#characters += event.length;
    if (this.#characters <= MOST_CHARACTERS && this.#events.length <= MOST_RESPONSES) return;
    const gone = this.#events.splice(0, Math.floor(this.#events.length / 4));
    this.#dropped += gone.length;
    for (const { length } of gone) this.#characters -= length;
  }

  figures(): string[] {
    const lost =
      this.#dropped > 0 ? [`the first ${counted(this.#dropped, "response")} are no longer kept`] : [];
    return [counted(this.#dropped + this.#events.length, "response"), ...lost];
  }

  view(): JSX.Element | undefined {
    if (this.#events.length === 0) return undefined;
    const shown = this.#events.slice(-MOST_SHOWN);
    const longest = Math.floor((MOST_SHOWN * LONGEST_LINE) / shown.length);
    const lines = shown.map((event) => cut(event, longest).replace(IDENTITY, ""));
    const earlier = this.#dropped + this.#events.length - shown.length;
    if (earlier > 0) lines.unshift(`… ${counted(earlier, "earlier response")}`);
    return <pre>{lines.join("\n")}</pre>;
  }

  whole(): Steps<string> {
    const events = [...this.#events];
    return joined(events.length, (at) => `${events[at]}\n`, "");
  }
}
