import { inspect } from "node:util";
import { onAbort } from "../base/abort.ts";
import { type Clock, type Timer, US_PER_SECOND, within } from "../base/clock.ts";
import { Deferred } from "../base/deferred.ts";
import { Leases } from "../base/lease.ts";
import type { Libc } from "../base/libc.ts";
import { limitBytes } from "../base/limits.ts";
import type { Log } from "../base/log.ts";
import { messageOf, StatusError, toStatus } from "../base/status.ts";
import type { Models } from "../contract/models.ts";
import type { MetricOwner } from "../metrics/custom.ts";
import { Kind, ProtocolError, type ReceivedFrame } from "./frame.ts";
import { FrameReader } from "./frame-reader.ts";
import { FrameWriter } from "./frame-writer.ts";
import type { CallHandler, InstanceLink } from "./link.ts";
import type { ControlMessage, ResultOf, WorkerMessage, WorkMessage } from "./messages.ts";
import { type Command, ProcessGroup } from "./process-group.ts";
import { Progress } from "./progress.ts";
import type { Reaper } from "./reaper.ts";
import { notify, PendingResults, sendResult } from "./rpc.ts";
import { type Services, serve } from "./services.ts";
import { SharedFile } from "./shared-file.ts";
import { TensorMemory } from "./tensor-memory.ts";

/** What all workers of a server share. */
export interface WorkerParts {
  readonly clock: Clock;
  readonly log: Log;
  readonly reaper: Reaper;
  readonly finalizeTimeoutUs: number;
  libc(): Libc | undefined;
  openMetrics(): MetricOwner;
}

export interface Launch extends Command {
  /** For messages: "model 'x'". */
  readonly label: string;
  readonly models: Models;
  /** Makes the runtime write its stacks to the control socket, even when it takes no messages. */
  readonly stackSignal?: NodeJS.Signals;
}

/** Slots that stay free for between one and two of these give their memory back. */
const TRIM_INTERVAL_US = 5 * US_PER_SECOND;
/** For exit handlers, after the model has been finalized. */
const EXIT_GRACE_US = 5 * US_PER_SECOND;
const STACK_WAIT_US = US_PER_SECOND / 4;
const MAX_DIAGNOSTICS_CHARACTERS = 16 * 1024;

/** The server's end of one worker: it owns the process, its shared memory and the metrics it registers. */
export class Worker implements InstanceLink {
  readonly instance = 0;
  readonly memoryShare = 1;
  readonly work: FrameWriter;
  readonly control: FrameWriter;
  readonly progress: Progress;
  /** Why it ended, once the process is gone and its metrics with it. */
  readonly ended: Promise<StatusError>;
  callHandler: CallHandler | undefined;
  readonly #launch: Launch;
  readonly #parts: WorkerParts;
  readonly #process: ProcessGroup;
  readonly #memory: TensorMemory;
  readonly #memoryLeases = new Leases();
  readonly #services: Services;
  readonly #pending = new PendingResults();
  /** What it wrote to the control socket: its stacks, or why it is ending. */
  #diagnostics = "";
  #killedFor: StatusError | undefined;
  #trimTimer: Timer | undefined;
  #memoryUsed = false;
  #gone = false;
  #closed: Promise<void> | undefined;

  private constructor(launch: Launch, parts: WorkerParts, file: SharedFile, group: ProcessGroup) {
    this.#launch = launch;
    this.#parts = parts;
    this.#process = group;
    this.#services = { log: parts.log, metrics: parts.openMetrics(), models: launch.models };
    this.#memory = new TensorMemory(file, "server", {
      lease: () => this.#memoryLeases.take(),
      used: () => this.#trimLater(),
    });
    this.progress = Progress.in(file);
    this.work = new FrameWriter(group.work, this.#memory);
    this.control = new FrameWriter(group.control, this.#memory);

    const reader = new FrameReader(this.#memory, (frame) => {
      try {
        this.#receive(frame);
      } catch (error) {
        if (error instanceof ProtocolError) throw error;
        parts.log.error(
          `the server failed while it handled a response of ${launch.label}: ${inspect(error)}`,
        );
      }
    });
    group.reply.on("data", (chunk: Buffer) => {
      try {
        reader.push(chunk);
      } catch (error) {
        group.reply.destroy();
        this.kill(this.#failure(`broke the protocol: ${messageOf(error)}`));
      }
    });
    group.control.setEncoding("utf8").on("data", (text: string) => {
      this.#diagnostics = (this.#diagnostics + text).slice(0, MAX_DIAGNOSTICS_CHARACTERS);
    });
    // Taken first, so that the file stays until whoever reads `ended` has looked at the progress page.
    const lease = this.#memoryLeases.take();
    this.ended = group.ended.then((how) => this.#afterExit(how));
    void this.ended.then(async () => {
      await new Promise(setImmediate);
      lease[Symbol.dispose]();
      // A response may still be on its way from shared memory to a slow client.
      await this.#memoryLeases.drained();
      file[Symbol.dispose]();
    });
  }

  /** Rejects with the system's error if the program cannot be run. */
  static async start(launch: Launch, parts: WorkerParts): Promise<Worker> {
    const file = SharedFile.create(parts.libc());
    try {
      return new Worker(
        launch,
        parts,
        file,
        await ProcessGroup.start(launch, file.fd, parts.reaper, parts.clock),
      );
    } catch (error) {
      file[Symbol.dispose]();
      throw error;
    }
  }

  get pid(): number {
    return this.#process.pid;
  }

  get models(): Models {
    return this.#launch.models;
  }

  /** In turn with executions. Rejects if the worker ends first; an abort ends it. */
  async invoke<M extends WorkMessage>(message: M, abort?: AbortSignal): Promise<ResultOf<M>> {
    using _listening = abort && onAbort(abort, (reason) => this.kill(toStatus(reason)));
    return await this.#pending.invoke(this.work, message);
  }

  /** Does not wait for the model to return. */
  invokeNow<M extends ControlMessage>(message: M): Promise<ResultOf<M>> {
    return this.#pending.invoke(this.control, message);
  }

  notify(message: ControlMessage): void {
    notify(this.control, message);
  }

  kill(cause: StatusError): void {
    this.#killedFor ??= cause;
    this.#process.kill();
  }

  /** The signal is the last resort, because it may cut short a system call of a model that is only slow. */
  async stackTrace(): Promise<string> {
    const { stackSignal } = this.#launch;
    const wait = () => within(this.#parts.clock, STACK_WAIT_US, new Deferred().promise);
    this.#diagnostics = "";
    this.notify({ op: "stack" });
    await wait();
    if (!this.#diagnostics && stackSignal) {
      this.#process.signalLeader(stackSignal);
      await wait();
    }
    const stack = this.#diagnostics.trim();
    this.#diagnostics = "";
    return stack || "It does not say where: it is in a loop, in a call that blocks, or has been stopped.";
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  async #close(): Promise<void> {
    const { clock, log, finalizeTimeoutUs } = this.#parts;
    const wasGone = this.#gone;
    const finalized = this.invoke({ op: "finalize" }).catch((error: unknown) => {
      if (!wasGone && !this.#killedFor)
        log.error(`${this.#launch.label} failed to finalize: ${messageOf(error)}`);
    });
    let late: string | undefined;
    if (!(await within(clock, finalizeTimeoutUs, finalized))) {
      late = `did not finalize within ${finalizeTimeoutUs / US_PER_SECOND} s`;
    } else if (!(await within(clock, EXIT_GRACE_US, this.ended))) {
      late = "did not exit after it had finalized";
    }
    if (late) {
      log.warn(`${this.#launch.label} ${late}, and is killed\n${await this.stackTrace()}`.trim());
      this.kill(this.#failure(late));
    }
    await this.ended;
  }

  #receive(frame: ReceivedFrame): void {
    const { kind, metadata } = frame;
    if (kind !== Kind.RESPONSE && kind !== Kind.EXECUTED && !(metadata instanceof Object))
      throw new ProtocolError("a frame has no metadata");
    if (kind === Kind.RESULT) this.#pending.settle(frame);
    else if (kind === Kind.MESSAGE) this.#handle(metadata as WorkerMessage, frame);
    else if (this.callHandler) this.callHandler.receive(frame);
    else throw new ProtocolError("a call's frame came before the model was initialized");
  }

  #handle(message: WorkerMessage, frame: ReceivedFrame): void {
    switch (message.op) {
      case "cancel":
      case "pause":
      case "reschedule":
      case "forget":
      case "steps":
        this.callHandler?.handle?.(message);
        break;
      default:
        void sendResult(this.control, frame, () => serve(message, this.#services)).then(
          (error) => error && this.#parts.log.warn(`${this.#launch.label}: ${error.message}`),
        );
    }
  }

  #trimLater(): void {
    this.#memoryUsed = true;
    if (!this.#gone) this.#trimTimer ??= this.#parts.clock.after(TRIM_INTERVAL_US, () => void this.#trim());
  }

  async #trim(): Promise<void> {
    this.#memoryUsed = false;
    const theyHold = await this.invokeNow({ op: "trim" }).catch(() => false);
    this.#trimTimer = undefined;
    if (this.#gone) return;
    if (!theyHold) this.#memory.forgetTheirSlots();
    // A slot may have been filled since the worker answered.
    if (this.#memory.trim() || theyHold || this.#memoryUsed) this.#trimLater();
  }

  #afterExit(how: string): StatusError {
    this.#gone = true;
    this.#trimTimer?.cancel();
    // Only now: a model may report from finalize() and from its destructors.
    this.#services.metrics[Symbol.dispose]();
    const said = this.#diagnostics.trim();
    const cause = this.#killedFor ?? this.#failure((said ? `${how}: ${said}` : how) + addressSpaceHint());
    this.#pending.close(cause);
    return cause;
  }

  #failure(what: string): StatusError {
    return new StatusError("INTERNAL", `the process of ${this.#launch.label} ${what}`);
  }
}

/** A runtime that runs out of address space often dies without a word. */
function addressSpaceHint(): string {
  const mebibytes = Math.round(limitBytes("address space") / 2 ** 20);
  if (mebibytes === Infinity) return "";
  return `\nIts address space was limited to ${mebibytes} MiB, which may be the cause. Raise the limit (ulimit -v).`;
}
