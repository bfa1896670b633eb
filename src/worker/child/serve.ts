import { writeSync } from "node:fs";
import { systemClock } from "../../base/clock.ts";
import { Queue } from "../../base/queue.ts";
import { optimizeEarly } from "../../v8/jit.ts";
import { Descriptor, Flag, Kind, type ReceivedFrame } from "../frame.ts";
import type { ControlMessage, SetupMessage, WorkMessage } from "../messages.ts";
import { sendResult } from "../rpc.ts";
import { Channel, type ChannelListener } from "./channel.ts";
import { IncomingCalls, type ReceivedCall } from "./incoming.ts";
import type { LoadRuntime, OwnedRuntime } from "./runtime.ts";
import { ServerApi } from "./server-api.ts";
import { Stopwatch } from "./stopwatch.ts";

/** Handles what a backend sends before it initializes the model. */
export type Prepare = (message: SetupMessage) => unknown;

/** Makes this process a worker: it serves one model until the server finalizes it, or goes. */
export function serveModel<Settings>(load: LoadRuntime<Settings>, prepare?: Prepare): void {
  new WorkLoop(load, prepare);
}

/** Takes batches and messages in the order in which they came, one at a time. */
class WorkLoop<Settings> implements ChannelListener {
  readonly #load: LoadRuntime<Settings>;
  readonly #prepare: Prepare | undefined;
  readonly #channel: Channel = new Channel(this);
  readonly #server = new ServerApi(this.#channel);
  readonly #incoming = new IncomingCalls(this.#channel.writer);
  /** The server sends only a few batches ahead. */
  readonly #frames = new Queue<ReceivedFrame>();
  #batch: ReceivedFrame[] = [];
  #runtime: OwnedRuntime | undefined;
  #busy = false;

  constructor(load: LoadRuntime<Settings>, prepare: Prepare | undefined) {
    this.#load = load;
    this.#prepare = prepare;
  }

  work(frame: ReceivedFrame): void {
    this.#frames.push(frame);
  }

  control(frame: ReceivedFrame): void {
    if (frame.kind !== Kind.MESSAGE) {
      this.#server.receive(frame);
      return;
    }
    const { writer } = this.#channel;
    const message = frame.metadata as ControlMessage;
    // No case for "contended": a paused generator holds up no execution.
    if (message.op === "cancel") this.#incoming.update(message.id, { cancelled: true });
    else if (message.op === "pause") this.#incoming.update(message.id, { paused: message.paused });
    else if (message.op === "ping") void sendResult(writer, frame, () => {});
    else if (message.op === "trim") void sendResult(writer, frame, () => this.#channel.trim());
    else if (message.op === "ready") void sendResult(writer, frame, () => this.#runtime?.isReady?.());
    else if (message.op === "stack") writeSync(Descriptor.CONTROL, describeWait());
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
    if (frame.kind === Kind.MESSAGE) return this.#handle(frame);
    this.#batch.push(frame);
    if (!(frame.flags & Flag.LAST)) return undefined;
    const frames = this.#batch;
    this.#batch = [];
    return this.#execute(frames, frame.id);
  }

  #execute(frames: readonly ReceivedFrame[], id: number): Promise<void> | undefined {
    const { writer, progress } = this.#channel;
    const calls: ReceivedCall[] = [];
    if (progress.start(id)) {
      for (const frame of frames) if (!(frame.flags & Flag.EMPTY)) calls.push(this.#incoming.open(frame));
    }
    this.#incoming.passed(id);
    const stopwatch = new Stopwatch(systemClock, (durations) =>
      writer.writeExecuted(calls[0]?.declined === false ? 0 : Flag.EMPTY, durations),
    );
    const finish = (): void => {
      for (const { lease } of frames) lease?.[Symbol.dispose]();
      stopwatch.executionEnds();
      progress.finish(id);
    };
    const running = calls.length > 0 ? (this.#runtime as OwnedRuntime).execute(calls, stopwatch) : undefined;
    if (running) return running.then(finish);
    finish();
    return undefined;
  }

  async #handle(frame: ReceivedFrame): Promise<void> {
    const { writer } = this.#channel;
    const message = frame.metadata as WorkMessage;
    if (message.op === "finalize") {
      await sendResult(writer, frame, () => this.#finalize());
      await this.#channel.drained();
      process.exit(0);
    }
    await sendResult(writer, frame, async () => {
      if (message.op !== "initialize") return this.#prepare?.(message as SetupMessage);
      this.#runtime = await this.#load(message.settings as Settings, this.#server.log, this.#server);
      optimizeEarly();
      return { judgesReadiness: this.#runtime.isReady !== undefined };
    });
  }

  async #finalize(): Promise<void> {
    await using _runtime = this.#runtime;
    this.#runtime = undefined;
  }
}

/** Node.js keeps no stack for an `await`. What holds the event loop open is the nearest thing. */
function describeWait(): string {
  const open = new Set(process.getActiveResourcesInfo().filter((kind) => kind !== "PipeWrap"));
  return `It awaits a promise. Its open timers, sockets and requests: ${[...open].join(", ") || "none"}.`;
}
