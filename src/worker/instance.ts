import { type Clock, US_PER_SECOND, within } from "../base/clock.ts";
import { IdTable } from "../base/id-table.ts";
import { type StatusError, toStatus, unavailable } from "../base/status.ts";
import type { Execution, Instance, InstanceHost, StepsState } from "../contract/backend.ts";
import type { Call, CallHolder, ExecutionTimes } from "../contract/call.ts";
import { discard, errorResponse, sizeOf } from "../contract/inference.ts";
import { Flag, Kind, NONE, ProtocolError, type ReceivedFrame } from "./frame.ts";
import type { CallHandler, InstanceLink } from "./link.ts";
import type { CallMessage, RescheduleMessage, StepsMessage } from "./messages.ts";
import { type QueueState, requestFrame, responseOf } from "./metadata.ts";
import { type CallingInstance, OutgoingCalls } from "./outgoing-calls.ts";
import type { Worker } from "./worker.ts";

interface SentBatch extends Execution {
  readonly times: ExecutionTimes;
  /** The id of its last call. */
  readonly id: number;
  /** The worker has been told to skip it. */
  revoked: boolean;
}

/** A call as the worker knows it. */
class SentCall implements CallHolder {
  readonly #instance: WorkerInstance;
  readonly id: number;
  readonly call: Call;
  readonly execution: SentBatch;

  constructor(instance: WorkerInstance, id: number, call: Call, execution: SentBatch) {
    this.#instance = instance;
    this.id = id;
    this.call = call;
    this.execution = execution;
  }

  cancelled(): void {
    this.#instance.cancel(this);
  }

  pausedChanged(): void {
    this.#instance.pause(this);
  }
}

const READY_TIMEOUT_US = 5 * US_PER_SECOND;
/** No pause holds back a batch that has been sent, so its answers can pass the budget. This is by how much. */
export const MAX_BYTES_AHEAD = 16 * 1024 * 1024;
/** How much of a large response is still expected after each execution. */
const EXPECTED_BYTES_DECAY = 7 / 8;

/** An instance that runs in a worker process, whatever its runtime. */
export class WorkerInstance implements Instance, CallHandler, CallingInstance {
  readonly executions: SentBatch[] = [];
  steps: StepsState | undefined;
  #link: InstanceLink;
  /** False from the end of a link to the start of the next. Batches then wait in `executions`. */
  #isLinked = true;
  #move: { readonly stop: AbortController; readonly done: Promise<void> } | undefined;
  /** Until the links that it has left have ended. */
  #left: Promise<void> | undefined;
  /** Executions that run again only for their responses. The host has heard of their end. */
  #repeats = 0;
  readonly #host: InstanceHost;
  readonly #clock: Clock;
  #outgoing: OutgoingCalls | undefined;
  readonly #sent = new IdTable<SentCall>();
  /** Calls that have gone back to the scheduler, but that the model may still answer through an old sender. */
  readonly #rescheduled = new Map<number, Call>();
  #lastId = 0;
  /** Of one response: the largest of late. */
  #expectedBytes = 0;
  #askIfReady: (() => Promise<boolean>) | undefined;
  #readiness: Promise<boolean> | undefined;
  #state: "starting" | "serving" | "closing" = "starting";

  private constructor(link: InstanceLink, host: InstanceHost, clock: Clock) {
    this.#link = link;
    this.#host = host;
    this.#clock = clock;
    this.#listen(link);
  }

  /** Takes over a link whose model is ready. */
  static on(link: InstanceLink, host: InstanceHost, clock: Clock): Instance {
    const instance = new WorkerInstance(link, host, clock);
    instance.#state = "serving";
    return instance;
  }

  /** Takes the worker over, and initializes its model with these settings. */
  static async start(
    worker: Worker,
    settings: object,
    { host, clock, abort }: { host: InstanceHost; clock: Clock; abort: AbortSignal },
  ): Promise<Instance> {
    const instance = new WorkerInstance(worker, host, clock);
    instance.#outgoing = new OutgoingCalls(worker, instance, clock);
    try {
      const traits = await worker.invoke({ op: "initialize", settings }, abort);
      if (traits.judgesReadiness) instance.#askIfReady = () => worker.invokeNow({ op: "ready" });
      instance.#state = "serving";
      return instance;
    } catch (error) {
      await worker[Symbol.asyncDispose]();
      throw error;
    }
  }

  get pid(): number {
    return this.#link.pid;
  }

  get memoryShare(): number {
    return this.#link.memoryShare;
  }

  get openCalls(): number {
    return this.#sent.size;
  }

  get hasEnoughAhead(): boolean {
    const { executions } = this;
    // A batch that is sent behind a revoked one would overtake it.
    return executions.length * this.#expectedBytes >= MAX_BYTES_AHEAD || executions.at(-1)?.revoked === true;
  }

  execute(batch: readonly Call[]): void {
    const times = { startUs: this.#clock.nowUs(), inputUs: 0, inferUs: 0, outputUs: 0 };
    const execution: SentBatch = { batch, times, id: this.#lastId + batch.length, revoked: false };
    this.executions.push(execution);
    for (const call of batch) {
      const sent = new SentCall(this, ++this.#lastId, call, execution);
      call.holder = sent;
      call.times = times;
      this.#outgoing?.origins.note(sent.id, call);
      this.#sent.add(sent.id, sent);
      if (this.#isLinked) this.#send(sent.id, sent, sent.id === execution.id ? Flag.LAST : 0);
    }
    // An idle worker starts while the server goes on with its turn. What is sent ahead can share a later write.
    const { work, hasCompany } = this.#link;
    if (batch.length > 1 || (this.executions.length === 1 && !hasCompany)) work.flush();
    else if (this.executions.length === 1) work.flushIfFirst();
    else work.flushLater();
  }

  /** The worker may start a batch in the instant that it is revoked, so only the next recall can be sure of it. */
  recall(): Call[][] {
    const unstarted = this.#unstarted();
    const recalled = unstarted.filter(({ revoked }) => revoked).map((execution) => this.#release(execution));
    this.#revoke(unstarted);
    return recalled.filter((batch) => batch.length > 0);
  }

  hasFinished(): boolean {
    return this.#isLinked && this.#link.progress.lastFinished === this.#lastId;
  }

  isReady(): Promise<boolean> {
    if (!this.#askIfReady) return Promise.resolve(true);
    // One at a time, so that checks cannot pile up behind a model that never answers.
    this.#readiness ??= this.#askIfReady()
      .then(Boolean, () => false)
      .finally(() => {
        this.#readiness = undefined;
      });
    const readiness = this.#readiness;
    return within(this.#clock, READY_TIMEOUT_US, readiness).then((inTime) => inTime && readiness);
  }

  kill(cause: StatusError): void {
    this.#move?.stop.abort(cause);
    this.#link.kill(cause);
  }

  leave(): void {
    if (this.#move || this.#state !== "serving") return;
    const stop = new AbortController();
    const done = this.#reopen(stop.signal).finally(() => {
      if (this.#move?.stop === stop) this.#move = undefined;
    });
    this.#move = { stop, done };
  }

  stackTrace(): Promise<string> {
    return this.#link.stackTrace();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#state = "closing";
    this.#move?.stop.abort(unavailable("the instance is being finalized"));
    await Promise.all([this.#link[Symbol.asyncDispose](), this.#move?.done]);
    await this.#left;
  }

  cancel(sent: SentCall): void {
    this.#link.notify({ op: "cancel", id: sent.id });
    const { execution } = sent;
    if (!this.#isLinked || execution.batch.length > 1 || execution === this.running()) return;
    if (this.#link.progress.lastStarted >= execution.id) return;
    // Should the worker start on it all the same, its response finds no call and is dropped.
    this.#link.progress.revoke(execution.id);
    this.#sent.delete(sent.id);
    sent.call.times = undefined;
    sent.call.abandon();
  }

  pause({ id, call }: SentCall): void {
    this.#link.notify({ op: "pause", id, paused: call.paused });
    this.#host.pausedChanged();
  }

  setContended(contended: boolean): void {
    this.#link.notify({ op: "contended", contended });
  }

  receive(frame: ReceivedFrame): void {
    if (frame.kind === Kind.RESPONSE) this.#responded(frame);
    else if (frame.kind === Kind.EXECUTED) this.#executed(frame);
    else this.#outgoing?.submit(frame);
  }

  handle(message: CallMessage | RescheduleMessage | StepsMessage): void {
    if (message.op === "cancel") this.#outgoing?.cancel(message.id);
    else if (message.op === "pause") this.#outgoing?.setPaused(message.id, message.paused);
    else if (message.op === "reschedule") this.#reschedule(message.id);
    else if (message.op === "steps") this.#stepped(message);
    else this.#rescheduled.delete(message.id);
  }

  running(): Execution | undefined {
    return this.executions[0];
  }

  openCall(id: number): Call | undefined {
    return this.#sent.get(id)?.call;
  }

  allOpenCalls(): Call[] {
    return this.#sent.items().map(({ call }) => call);
  }

  lendResources(): Disposable {
    return this.#host.lendResources();
  }

  /** An empty frame stands in for a call that is gone or cannot be sent, so that the batch still has its end. */
  #send(id: number, sent: SentCall | undefined, flags: number): void {
    const { work, instance } = this.#link;
    if (!sent) {
      const frame = { kind: Kind.REQUEST, flags: flags | Flag.EMPTY, id, metadata: undefined };
      work.add({ ...frame, tensors: NONE, outputs: NONE }, instance);
      return;
    }
    const { call } = sent;
    try {
      work.add(
        requestFrame(
          id,
          flags,
          call.request,
          call.context.trace?.context?.(),
          this.#queueOf(call),
          call.context.keyName,
        ),
        instance,
      );
    } catch (error) {
      this.#send(id, undefined, flags);
      this.#sent.delete(id);
      call.fail(toStatus(error));
      return;
    }
    if (call.cancelled) this.cancel(sent);
    if (call.paused) this.pause(sent);
  }

  #queueOf({ queuedUs }: Call): QueueState | undefined {
    if (!this.steps) return undefined;
    const waitedMs = queuedUs && (this.#clock.nowUs() - queuedUs) / 1000; // A warmup call is never queued.
    return { sinceMs: Date.now() - waitedMs, hasMore: this.#host.hasQueuedCalls() };
  }

  #unstarted(): SentBatch[] {
    if (!this.#isLinked) return [];
    const { lastStarted } = this.#link.progress;
    return this.executions.slice(1).filter(({ id }) => id > lastStarted);
  }

  /** Last first, so that a worker which skips one skips all behind it. */
  #revoke(executions: readonly SentBatch[]): void {
    for (const execution of executions.toReversed()) {
      execution.revoked = true;
      this.#link.progress.revoke(execution.id);
    }
  }

  #expect(bytes: number): void {
    if (bytes <= this.#expectedBytes) return;
    this.#expectedBytes = bytes;
    // With a margin, so that answers of varying size do not send batches to and fro.
    if (this.executions.length * bytes > 2 * MAX_BYTES_AHEAD) this.#revoke(this.#unstarted());
  }

  /** With the revoked batches behind it, so that all return to the queue in their order. */
  #skipped(execution: SentBatch): readonly Call[] {
    if (!execution.revoked && !this.steps) return execution.batch;
    // One that held no call was cancelled, and says nothing about the rest.
    if (this.#release(execution).length === 0) return execution.batch;
    const behind = this.executions.filter(({ revoked }) => revoked);
    return [...execution.batch, ...behind.flatMap((each) => this.#release(each))];
  }

  /** Returns the calls that it still held. */
  #release({ batch, id: lastId }: SentBatch): Call[] {
    const firstId = lastId - batch.length + 1;
    const held = batch.filter((call, index) => this.#sent.delete(firstId + index) && !call.ended);
    for (const call of held) call.holder = call.times = undefined;
    return held;
  }

  #stepped(state: StepsState): void {
    this.steps = state;
    if (this.#state === "serving") this.#host.stepped();
  }

  #reschedule(id: number): void {
    const call = this.#sent.get(id)?.call;
    this.#sent.delete(id);
    if (!call || call.ended) return;
    this.#rescheduled.set(id, call);
    call.holder = undefined;
    this.#host.reschedule(call);
  }

  #responded(frame: ReceivedFrame): void {
    const call = this.#sent.get(frame.id)?.call ?? this.#rescheduled.get(frame.id);
    const response = responseOf(frame);
    const final = (frame.flags & Flag.LAST) !== 0;
    this.#expect(sizeOf(response));
    if (final && !this.#sent.delete(frame.id)) this.#rescheduled.delete(frame.id);
    try {
      if (call) call.respond(response, final);
      else discard(response);
    } catch (fault) {
      // The server's own fault, which `Worker` logs. The call must still end, though it may count as ended.
      const failure = errorResponse(toStatus(fault));
      discard(response);
      if (final) call?.responder.respond(failure, true);
      else {
        this.#link.notify({ op: "cancel", id: frame.id });
        call?.respond(failure, true);
      }
      throw fault;
    }
  }

  #executed({ flags, durationsUs }: ReceivedFrame): void {
    if (this.#repeats > 0) {
      this.#repeats -= 1;
      return;
    }
    const execution = this.executions.shift();
    if (!execution || !durationsUs) throw new ProtocolError("an execution ended that was never sent");
    const { times } = execution;
    times.inputUs = durationsUs[0];
    times.inferUs = durationsUs[1];
    times.outputUs = durationsUs[2];
    const next = this.executions[0];
    if (next) {
      // What was sent ahead has been queueing until now, as far as the server can tell.
      const endUs = times.startUs + times.inputUs + times.inferUs + times.outputUs;
      next.times.startUs = Math.max(next.times.startUs, endUs);
    }
    const skipped = (flags & Flag.EMPTY) !== 0;
    const batch = skipped ? this.#skipped(execution) : execution.batch;
    if (!skipped) this.#expectedBytes *= EXPECTED_BYTES_DECAY;
    // It may have started all the same. If it has to run again for its responses, it must not be skipped.
    execution.revoked = false;
    this.#host.executed(batch, skipped ? undefined : times);
  }

  #listen(link: InstanceLink): void {
    link.callHandler = this;
    void link.ended.then((cause) => {
      if (link !== this.#link) return;
      if (!link.survives || this.#state !== "serving") return this.#ended(cause);
      this.#isLinked = false;
      this.#host.workerDied?.(cause);
      this.leave();
    });
  }

  /** The old link serves until the new one is ready, if it can. */
  async #reopen(stop: AbortSignal): Promise<void> {
    const old = this.#link;
    const wasLinked = this.#isLinked;
    try {
      await this.#host.move(!wasLinked, stop, async (abort) => {
        const link = (await old.reopen?.(abort)) as InstanceLink;
        if (!abort.aborted) return this.#resend(link);
        await link[Symbol.asyncDispose]();
        throw abort.reason;
      });
      // Not awaited here, because the new link may end meanwhile.
      this.#left = Promise.all([this.#left, old[Symbol.asyncDispose]()]).then(() => {});
    } catch (error) {
      if (!this.#isLinked) this.#ended(toStatus(error));
    }
  }

  #resend(link: InstanceLink): void {
    this.#link.callHandler = undefined;
    this.#link = link;
    this.#isLinked = false;
    this.#move = undefined;
    this.#listen(link);
    const open = this.#sent.takeAll();
    for (const sent of open) this.#sent.add(sent.id, sent);
    const answering = new Set(open.map(({ execution }) => execution));
    for (const execution of this.executions) answering.delete(execution);
    this.#repeats = answering.size;
    // A call that fails here may bring a new batch, which joins the end of `executions`.
    for (const batches of [answering, this.executions]) {
      for (const { id: lastId, batch, revoked } of batches) {
        if (revoked) link.progress.revoke(lastId);
        for (let id = lastId - batch.length + 1; id <= lastId; id++)
          this.#send(id, this.#sent.get(id), id === lastId ? Flag.LAST : 0);
      }
    }
    this.#isLinked = true;
    link.work.flushLater();
  }

  #ended(cause: StatusError): void {
    this.#outgoing?.close();
    this.#move?.stop.abort(cause);
    const putsBack = this.#state === "serving";
    const reached = this.#isLinked ? this.#link.progress.lastStarted : 0;
    const lastStarted = putsBack ? reached : Number.POSITIVE_INFINITY;
    const unstarted: Call[][] = [];
    for (const execution of this.executions.splice(0)) {
      // By its first call, because a worker that dies over one call's strings has marked that call.
      const waiting = execution.id - execution.batch.length >= lastStarted ? this.#release(execution) : [];
      if (waiting.length > 0) unstarted.push(waiting);
    }
    const started = this.#sent.takeAll().filter((sent) => sent.call.holder === sent);
    this.#rescheduled.clear();
    // The host hears first, so that it sends nothing here for whoever reacts to these failures.
    if (putsBack) this.#host.died(cause, unstarted);
    for (const { call } of started) call.fail(cause);
  }
}
