import type { Log } from "../../base/log.ts";
import type { CallControl, InferRequest, Responder } from "../../contract/inference.ts";
import { Flag, Kind, type ReceivedFrame } from "../frame.ts";
import { type RequestNote, requestFrame, responseOf } from "../notes.ts";
import { OpenQuestions, tell } from "../questions.ts";
import type { ServiceQuestion } from "../services.ts";
import type { Channel } from "./channel.ts";

export interface Callee {
  readonly model: string;
  readonly version: number;
  /** The call on whose behalf this one is made. */
  readonly traceOf: number;
}

/** What a runtime may ask of the server. */
export class ServerLink {
  readonly log: Log;
  readonly #channel: Channel;
  readonly #questions = new OpenQuestions();
  readonly #responders = new Map<number, Responder>();
  #lastCallId = 0;

  constructor(channel: Channel) {
    this.#channel = channel;
    const at = (level: keyof Log) => (message: string) => {
      this.tell({ op: "log", level, message });
      channel.flush(); // The model may be about to block the thread, or to crash.
    };
    this.log = { error: at("error"), warn: at("warn"), info: at("info"), verbose: at("verbose") };
  }

  tell(question: ServiceQuestion): void {
    tell(this.#channel.writer, question);
  }

  ask(question: ServiceQuestion): Promise<unknown> {
    return this.#questions.ask(this.#channel.writer, question);
  }

  /** Calls another model. The inputs are copied before this returns. */
  call(callee: Callee, request: InferRequest, flags: number, responder: Responder): CallControl {
    const { writer } = this.#channel;
    const id = ++this.#lastCallId;
    const frame = requestFrame(id, flags, request);
    writer.write({ ...frame, note: { ...(frame.note as RequestNote | undefined), ...callee } });
    this.#responders.set(id, responder);
    return {
      cancel: () => tell(writer, { op: "cancel", id }),
      setPaused: (paused) => tell(writer, { op: "pause", id, paused }),
    };
  }

  /** Resolves when all that was written has left, and what the server has sent has been read. */
  async caughtUp(): Promise<void> {
    if (!this.#channel.flush()) await this.#channel.drained();
    await new Promise(setImmediate);
  }

  receive(frame: ReceivedFrame): void {
    if (frame.kind === Kind.ANSWER) {
      this.#questions.answered(frame);
      return;
    }
    const final = (frame.flags & Flag.LAST) !== 0;
    const responder = this.#responders.get(frame.id);
    if (final) this.#responders.delete(frame.id);
    if (responder) responder.respond(responseOf(frame), final);
    else frame.lease?.[Symbol.dispose]();
  }
}
