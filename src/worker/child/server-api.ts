import type { Log } from "../../base/log.ts";
import type { CallControl, InferRequest, InferResponse, Responder } from "../../contract/inference.ts";
import { Flag, Kind, type ReceivedFrame } from "../frame.ts";
import { PING_EVERY_BYTES, type ServiceMessage, type StepsMessage } from "../messages.ts";
import { type RequestMetadata, requestFrame, responseOf } from "../metadata.ts";
import { notify, PendingResults } from "../rpc.ts";
import type { Channel } from "./channel.ts";

export interface Callee {
  readonly model: string;
  readonly version: number;
  /** The call on whose behalf this one is made. */
  readonly traceOf: number;
}

/** What a runtime may ask of the server. */
export class ServerApi {
  readonly log: Log;
  readonly #channel: Channel;
  readonly #pending = new PendingResults();
  readonly #responders = new Map<number, Responder>();
  #lastCallId = 0;
  #bytesSincePing = 0;

  constructor(channel: Channel) {
    this.#channel = channel;
    const at = (level: keyof Log) => (message: string) => {
      this.notify({ op: "log", level, message });
      channel.flush(); // The model may be about to block the thread, or to crash.
    };
    this.log = { error: at("error"), warn: at("warn"), info: at("info"), verbose: at("verbose") };
  }

  notify(message: ServiceMessage | StepsMessage): void {
    notify(this.#channel.writer, message);
  }

  /** For before the thread blocks. */
  flush(): void {
    this.#channel.flush();
  }

  invoke(message: ServiceMessage): Promise<unknown> {
    return this.#pending.invoke(this.#channel.writer, message);
  }

  /** Calls another model. The inputs are copied before this returns. */
  call(callee: Callee, request: InferRequest, flags: number, responder: Responder): CallControl {
    const { writer } = this.#channel;
    const id = ++this.#lastCallId;
    const frame = requestFrame(id, flags, request);
    writer.write({ ...frame, metadata: { ...(frame.metadata as RequestMetadata | undefined), ...callee } });
    this.#responders.set(id, responder);
    return {
      cancel: () => notify(writer, { op: "cancel", id }),
      setPaused: (paused) => notify(writer, { op: "pause", id, paused }),
    };
  }

  /** For after each response of a stream. Resolves when it has left, and what the server has sent has been read. */
  async caughtUp({ outputs }: InferResponse): Promise<void> {
    for (const { data } of outputs) this.#bytesSincePing += data.length;
    if (this.#bytesSincePing >= PING_EVERY_BYTES) {
      this.#bytesSincePing = 0;
      await this.invoke({ op: "ping" });
    }
    if (!this.#channel.flush()) await this.#channel.drained();
    await new Promise(setImmediate);
  }

  receive(frame: ReceivedFrame): void {
    if (frame.kind === Kind.RESULT) {
      this.#pending.settle(frame);
      return;
    }
    const final = (frame.flags & Flag.LAST) !== 0;
    const responder = this.#responders.get(frame.id);
    if (final) this.#responders.delete(frame.id);
    if (responder) responder.respond(responseOf(frame), final);
    else frame.lease?.[Symbol.dispose]();
  }
}
