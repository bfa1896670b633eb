import { messageOf } from "../../base/status.ts";
import type { Answer, Capture } from "../../recording/capture.ts";
import type { Reason } from "../../recording/tally.ts";

/** A decoupled model's request never says that it has ended, unless its client asks. */
const MAX_WAITING = 65_536;

/** One message of a ModelStreamInfer call. */
export interface StreamResponse {
  readonly id: string;
  /** Triton's errors do not name it. */
  readonly model: string;
  readonly version: string;
  /** Undefined if it does not say. */
  readonly final: boolean | undefined;
  /** Undefined for one that only marks the end. Throws if it cannot be read. */
  answer(): Answer | undefined;
}

/** The requests with one id to one model that have not been seen to end, oldest first. */
interface Line {
  readonly model: string;
  /** Undefined once they name different ones. */
  version: string | undefined;
  readonly captures: (Capture | undefined)[];
  /** Their answers have been mixed, so all that is known is how many have ended. */
  mixed: boolean;
}

/** True if the model gives each request one response. Those leave a stream in the order of their requests. */
export type AnswersOnce = (model: string, version: string) => Promise<boolean>;

/** Tells whose each response on a stream is. Where that would be a guess, it drops the requests. */
export class Pairing {
  readonly #answersOnce: AnswersOnce;
  readonly #byId = new Map<string, Map<string, Line>>();
  #waiting = 0;
  #lost = false;

  constructor(answersOnce: AnswersOnce) {
    this.#answersOnce = answersOnce;
  }

  /** For every request, sampled or not. */
  sent(id: string, model: string, version: string, capture: Capture | undefined): void {
    if (this.#waiting >= MAX_WAITING) this.drop("unpaired");
    if (this.#lost) {
      capture?.drop("unpaired");
      return;
    }
    const lines = this.#byId.get(id) ?? new Map<string, Line>();
    const line = lines.get(model) ?? { model, version, captures: [], mixed: false };
    this.#byId.set(id, lines.set(model, line));
    if (line.version !== version) line.version = undefined;
    if (line.mixed) capture?.drop("unpaired");
    line.captures.push(capture);
    this.#waiting += 1;
  }

  async received({ id, model, version, final, answer }: StreamResponse, atUs: number): Promise<void> {
    if (this.#lost) return;
    const lines = this.#byId.get(id);
    const line = model === "" && lines?.size === 1 ? lines.values().next().value : lines?.get(model);
    if (!lines || !line) return this.drop("unpaired");
    const { captures } = line;
    const mustAsk = final === undefined || (final && captures.length > 1);
    const once = mustAsk && line.version !== undefined && (await this.#answersOnce(line.model, line.version));
    if (captures.length > 1 && !once && !line.mixed) {
      line.mixed = true;
      for (const capture of captures) capture?.drop("unpaired");
    }
    const [first] = captures;
    try {
      const given = first?.open && answer();
      if (given) first.respond(given, atUs, version);
    } catch (thrown) {
      first?.drop("unreadable", `a gRPC response: ${messageOf(thrown)}`);
    }
    if (!(final ?? once)) return;
    captures.shift()?.finish(false, atUs);
    this.#waiting -= 1;
    if (captures.length === 0) lines.delete(line.model);
    if (lines.size === 0) this.#byId.delete(id);
  }

  /** Nothing more on this stream can be paired. */
  drop(reason: Reason, detail?: string): void {
    this.#lost = true;
    for (const capture of this.#takeAll()) capture.drop(reason, detail);
  }

  /** A server ends a stream well only once it has sent every response. */
  ended(how: "well" | "cancelled" | "failed", atUs: number): void {
    for (const capture of this.#takeAll()) {
      if (how === "failed") capture.drop("refused");
      else capture.finish(how === "cancelled", how === "cancelled" ? atUs : undefined);
    }
  }

  #takeAll(): Capture[] {
    const lines = [...this.#byId.values()].flatMap((each) => [...each.values()]);
    this.#byId.clear();
    this.#waiting = 0;
    return lines.flatMap(({ captures }) => captures.filter((capture) => capture !== undefined));
  }
}
