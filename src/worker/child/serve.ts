import { systemClock } from "../../base/clock.ts";
import { Queue } from "../../base/queue.ts";
import { optimizeEarly } from "../../v8/jit.ts";
import { Flag, Kind, type ReceivedFrame } from "../frame.ts";
import { answer, type Question } from "../questions.ts";
import { Channel, type ChannelListener } from "./channel.ts";
import { IncomingCalls } from "./incoming.ts";
import { ServerLink } from "./link.ts";
import type { LoadRuntime, OwnedRuntime, WorkerCall } from "./runtime.ts";
import { Stopwatch } from "./stopwatch.ts";

/** Answers what a backend asks before it initializes the model. */
export type Prepare = (question: Question) => unknown;

/** Makes this process a worker: it serves one model until the server finalizes it, or goes. */
export function serveModel<Settings>(load: LoadRuntime<Settings>, prepare?: Prepare): void {
  // A signal that is sent to every process of a service is for the server, which finishes its work first.
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});
  new WorkLoop(load, prepare);
}

/** Takes batches and questions in the order in which they came, one at a time. */
class WorkLoop<Settings> implements ChannelListener {
  readonly #load: LoadRuntime<Settings>;
  readonly #prepare: Prepare | undefined;
  readonly #channel: Channel = new Channel(this);
  readonly #link = new ServerLink(this.#channel);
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
    if (frame.kind !== Kind.ASK) {
      this.#link.receive(frame);
      return;
    }
    const { writer } = this.#channel;
    const { op, id, paused } = frame.note as Question;
    if (op === "cancel") this.#incoming.advise(id as number, { cancelled: true });
    else if (op === "pause") this.#incoming.advise(id as number, { paused: paused === true });
    else if (op === "trim") void answer(writer, frame, () => this.#trim());
    else if (op === "ready") void answer(writer, frame, () => this.#runtime?.isReady?.());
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
      for (const frame of frames) if (!(frame.flags & Flag.EMPTY)) calls.push(this.#incoming.open(frame));
    }
    this.#incoming.passed(id);
    const stopwatch = new Stopwatch(systemClock, (durations) =>
      writer.writeExecuted(calls.length > 0 ? 0 : Flag.EMPTY, durations),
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

  async #answer(frame: ReceivedFrame): Promise<void> {
    const { writer } = this.#channel;
    const question = frame.note as Question;
    if (question.op === "finalize") {
      await answer(writer, frame, () => this.#finalize());
      await this.#channel.drained();
      process.exit(0);
    }
    await answer(writer, frame, async () => {
      if (question.op !== "initialize") return this.#prepare?.(question);
      this.#runtime = await this.#load(question as Settings, this.#link.log, this.#link);
      optimizeEarly();
      return { judgesReadiness: this.#runtime.isReady !== undefined };
    });
  }

  async #finalize(): Promise<void> {
    await using _runtime = this.#runtime;
    this.#runtime = undefined;
  }

  #trim(): boolean {
    const holding = this.#channel.trim();
    if (!holding) this.#runtime?.trim?.();
    return holding;
  }
}
