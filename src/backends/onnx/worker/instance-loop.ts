import { systemClock } from "../../../base/clock.ts";
import { Queue } from "../../../base/queue.ts";
import { toStatus } from "../../../base/status.ts";
import { errorResponse, type InferRequest, type InferResponse } from "../../../contract/inference.ts";
import type { Channel } from "../../../worker/child/channel.ts";
import { Stopwatch } from "../../../worker/child/stopwatch.ts";
import { Flag, type ReceivedFrame } from "../../../worker/frame.ts";
import { requestOf, responseFrame } from "../../../worker/metadata.ts";
import type { Progress } from "../../../worker/progress.ts";
import type { InstancePlan } from "../plan.ts";
import { exitIfContextBroke } from "./broken-context.ts";
import { Runner } from "./runner.ts";
import { OnnxRuntime } from "./runtime.ts";
import type { Session } from "./session.ts";

/** Runs the batches of one instance in the order in which they came. */
export class InstanceLoop implements AsyncDisposable {
  readonly #number: number;
  readonly #channel: Channel;
  readonly #progress: Progress;
  readonly #runner: Runner;
  readonly #runtime: OnnxRuntime;
  readonly #isShared: boolean;
  /** The server sends only a few batches ahead. */
  readonly #batches = new Queue<readonly ReceivedFrame[]>();
  #arriving: ReceivedFrame[] = [];
  #waiting: Promise<void> | undefined;
  #isClosed = false;

  constructor(
    number: number,
    plan: InstancePlan,
    session: Session,
    channel: Channel,
    warn: (message: string) => void,
  ) {
    this.#number = number;
    this.#channel = channel;
    this.#progress = channel.progress.of(number);
    this.#isShared = plan.isShared;
    this.#runner = new Runner(session, plan.hasFixedCost, () => channel.flush());
    this.#runtime = new OnnxRuntime(this.#runner, plan.batch, warn, (error) =>
      exitIfContextBroke(session.plan, channel, error),
    );
  }

  /** The caller flushes the channel. */
  take(frame: ReceivedFrame): void {
    this.#arriving.push(frame);
    if (!(frame.flags & Flag.LAST)) return;
    this.#batches.push(this.#arriving);
    this.#arriving = [];
    this.#proceed();
  }

  /** Stops the run under way. Nothing more is sent: the server ends the calls that are left. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.#isClosed = true;
    this.#runner.stop();
    await this.#waiting;
    release(this.#arriving);
    for (let frames = this.#batches.shift(); frames; frames = this.#batches.shift()) release(frames);
    this.#runtime[Symbol.dispose]();
  }

  #proceed(): void {
    while (!this.#waiting && !this.#isClosed && this.#batches.size > 0) {
      // A crash must not take earlier answers with it. In a shared worker their calls would run again.
      const isFlushed = this.#isShared || this.#channel.flush();
      const pending = isFlushed
        ? this.#execute(this.#batches.shift() as ReceivedFrame[])
        : this.#channel.drained();
      this.#waiting = pending?.then(() => {
        this.#waiting = undefined;
        this.#proceed();
        this.#channel.flush();
      });
    }
  }

  #execute(frames: readonly ReceivedFrame[]): Promise<void> | undefined {
    const { id } = frames[frames.length - 1] as ReceivedFrame;
    const calls: { request: InferRequest; respond(response: InferResponse | undefined): void }[] = [];
    if (this.#progress.start(id)) {
      for (const frame of frames) {
        if (frame.flags & Flag.EMPTY) continue;
        calls.push({ request: requestOf(frame), respond: (response) => this.#respond(frame.id, response) });
      }
    }
    const stopwatch = new Stopwatch(systemClock, (durations) => {
      if (!this.#isClosed)
        this.#channel.writer.addExecuted(calls.length > 0 ? 0 : Flag.EMPTY, durations, this.#number);
    });
    const finish = (): void => {
      release(frames);
      stopwatch.executionEnds();
      this.#progress.finish(id);
    };
    const running = calls.length > 0 ? this.#runtime.execute(calls, stopwatch) : undefined;
    if (running) return running.then(finish);
    finish();
    return undefined;
  }

  #respond(id: number, response: InferResponse | undefined): void {
    if (this.#isClosed) return;
    const { writer } = this.#channel;
    try {
      writer.add(responseFrame(id, response, true), this.#number);
    } catch (tooLarge) {
      writer.add(responseFrame(id, errorResponse(toStatus(tooLarge)), true), this.#number);
    }
  }
}

function release(frames: readonly ReceivedFrame[]): void {
  for (const { lease } of frames) lease?.[Symbol.dispose]();
}
