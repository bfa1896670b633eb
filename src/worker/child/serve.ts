import { systemClock } from "../../base/clock.ts";
import type { Log } from "../../base/log.ts";
import { Queue } from "../../base/queue.ts";
import { toStatus } from "../../base/status.ts";
import { errorResponse, type InferRequest, type InferResponse } from "../../contract/inference.ts";
import { Flag, Kind, type ReceivedFrame } from "../frame.ts";
import type { FrameWriter } from "../frame-writer.ts";
import { requestOf, responseFrame } from "../notes.ts";
import { answer, type Question, tell } from "../questions.ts";
import { Channel, type ChannelListener } from "./channel.ts";
import type { LoadRuntime, Runtime, WorkerCall } from "./runtime.ts";
import { Stopwatch } from "./stopwatch.ts";

/** Makes this process a worker: it serves one model until the server finalizes it, or goes. */
export function serveModel<Settings>(load: LoadRuntime<Settings>): void {
  // A signal that is sent to every process of a service is for the server, which finishes its work first.
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});
  new WorkLoop(load);
}

class ReceivedCall implements WorkerCall {
  readonly request: InferRequest;
  readonly #id: number;
  readonly #writer: FrameWriter;

  constructor(frame: ReceivedFrame, writer: FrameWriter) {
    this.request = requestOf(frame);
    this.#id = frame.id;
    this.#writer = writer;
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    try {
      this.#writer.write(responseFrame(this.#id, response, final));
    } catch (tooLarge) {
      this.#writer.write(responseFrame(this.#id, errorResponse(toStatus(tooLarge)), final));
    }
  }
}

/** Takes batches and questions in the order in which they came, one at a time. */
class WorkLoop<Settings> implements ChannelListener {
  readonly #load: LoadRuntime<Settings>;
  readonly #channel: Channel = new Channel(this);
  /** The server sends only a few batches ahead. */
  readonly #frames = new Queue<ReceivedFrame>();
  #batch: ReceivedFrame[] = [];
  #runtime: Runtime | undefined;
  #busy = false;

  constructor(load: LoadRuntime<Settings>) {
    this.#load = load;
  }

  work(frame: ReceivedFrame): void {
    this.#frames.push(frame);
  }

  /** "cancel" and "pause" are advice to a model that streams, and want no answer. */
  control(frame: ReceivedFrame): void {
    if ((frame.note as Question).op === "trim") void answer(this.#channel.writer, frame, () => this.#trim());
  }

  proceed(): void {
    while (!this.#busy) {
      const flushed = this.#channel.flush();
      const frame = flushed ? this.#frames.shift() : undefined;
      const pending = flushed ? frame && this.#take(frame) : this.#channel.drained();
      if (pending) void this.#resumeAfter(pending);
      else if (!frame) return;
    }
  }

  async #resumeAfter(pending: Promise<unknown>): Promise<void> {
    this.#busy = true;
    await pending;
    this.#busy = false;
    this.proceed();
  }

  #take(frame: ReceivedFrame): Promise<void> | undefined {
    if (frame.kind === Kind.ASK) return this.#answer(frame);
    this.#batch.push(frame);
    if (!(frame.flags & Flag.LAST)) return undefined;
    const frames = this.#batch;
    this.#batch = [];
    return this.#execute(frames, frame.id);
  }

  #execute(frames: readonly ReceivedFrame[], id: number): Promise<void> | undefined {
    const { writer, progress } = this.#channel;
    const calls: WorkerCall[] = [];
    if (progress.start(id)) {
      for (const frame of frames)
        if (!(frame.flags & Flag.EMPTY)) calls.push(new ReceivedCall(frame, writer));
    }
    const stopwatch = new Stopwatch(systemClock);
    const finish = (): void => {
      for (const { lease } of frames) lease?.[Symbol.dispose]();
      writer.writeExecuted(calls.length > 0 ? 0 : Flag.EMPTY, stopwatch.stop());
    };
    const running = calls.length > 0 ? (this.#runtime as Runtime).execute(calls, stopwatch) : undefined;
    if (running) return running.then(finish);
    finish();
    return undefined;
  }

  async #answer(frame: ReceivedFrame): Promise<void> {
    const { writer } = this.#channel;
    if ((frame.note as Question).op === "finalize") {
      await answer(writer, frame, () => this.#runtime?.[Symbol.dispose]());
      this.#runtime = undefined;
      await this.#channel.drained();
      process.exit(0);
    }
    await answer(writer, frame, async () => {
      this.#runtime = await this.#load(frame.note as Settings, serverLog(writer));
    });
  }

  #trim(): boolean {
    const holding = this.#channel.trim();
    if (!holding) this.#runtime?.trim();
    return holding;
  }
}

function serverLog(writer: FrameWriter): Log {
  const at = (level: keyof Log) => (message: string) => tell(writer, { op: "log", level, message });
  return { error: at("error"), warn: at("warn"), info: at("info"), verbose: at("verbose") };
}
