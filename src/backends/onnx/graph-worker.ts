import { onAbort } from "../../base/abort.ts";
import { US_PER_SECOND, within } from "../../base/clock.ts";
import { StatusError, toStatus } from "../../base/status.ts";
import type { ReceivedFrame } from "../../worker/frame.ts";
import type { InstanceLink } from "../../worker/link.ts";
import { Progress } from "../../worker/progress.ts";
import { allowedBytes } from "../../worker/shared-file.ts";
import type { Worker, WorkerParts } from "../../worker/worker.ts";
import { GraphLink, type LinkOwner, type LinkSpec } from "./graph-link.ts";
import { startWorker, type WorkerSpec } from "./start-worker.ts";

/** A run can be stopped only between two operators. After this, the process is killed. */
const STOP_GRACE_US = US_PER_SECOND;
/** Its own thread waits for no run and no load, so a worker that takes this long to answer is stuck. */
const ANSWER_TIMEOUT_US = 5 * US_PER_SECOND;
/** What a session takes beside its weights, roughly. */
const SESSION_BYTES = 2 ** 20;
/** A shared worker is replaced if an unload leaves it with more than this, and four times its sessions. */
const SPARE_BYTES = 128 * 2 ** 20;
/** But not before it has unloaded this much: its live models may be what holds the memory. */
const LEAST_UNLOADED_BYTES = 32 * 2 ** 20;

interface SessionUse {
  readonly bytes: number;
  links: number;
}

/** A worker that runs several ONNX instances. It lasts from the first one's start to the last one's end. */
export class GraphWorker implements LinkOwner {
  readonly #label: string;
  readonly #isShared: boolean;
  readonly #capacity: number;
  readonly #available: Set<GraphWorker>;
  readonly #parts: WorkerParts;
  readonly #started: Promise<Worker>;
  /** By instance number. */
  readonly #links = new Map<number, GraphLink>();
  readonly #sessions = new Map<string, SessionUse>();
  /** Instances that wait for the process to start count too. */
  #users = 0;
  #unloadedBytes = 0;
  #hasOpened = false;
  #wasKilled = false;
  #isRetiring = false;

  /** It is in `available` for as long as it takes instances. */
  constructor(spec: WorkerSpec, isShared: boolean, available: Set<GraphWorker>, parts: WorkerParts) {
    this.#label = spec.label;
    this.#isShared = isShared;
    this.#capacity = Math.min(Progress.capacity(allowedBytes()), isShared ? Infinity : spec.runs);
    this.#available = available.add(this);
    this.#parts = parts;
    this.#started = startWorker(spec, parts).then((worker) => {
      worker.callHandler = { receive: (frame) => this.#receive(frame) };
      void worker.ended.then((cause) => this.#ended(cause));
      return worker;
    });
    this.#started.catch(() => available.delete(this));
  }

  get room(): number {
    return this.#capacity - this.#users;
  }

  hasSession(key: string): boolean {
    return this.#sessions.has(key);
  }

  /** Undefined if the worker ended first, and the instance should try another. A failure leaves nothing. */
  async open(spec: LinkSpec, abort: AbortSignal): Promise<InstanceLink | undefined> {
    const { plan, weightBytes } = spec;
    const session = this.#sessions.get(plan.sessionKey) ?? { bytes: weightBytes + SESSION_BYTES, links: 0 };
    this.#sessions.set(plan.sessionKey, session);
    session.links += 1;
    this.#users += 1;
    const worker = await this.#started;
    let instance = 0;
    while (this.#links.has(instance)) instance += 1;
    const link = new GraphLink(this, worker, instance, spec);
    this.#links.set(instance, link);
    try {
      using _listening = onAbort(abort, (reason) => link.kill(toStatus(reason)));
      abort.throwIfAborted();
      if (this.#hasOpened) void this.#killIfStuck(worker);
      await worker.invoke({ op: "open", instance, plan });
      this.#hasOpened = true;
      abort.throwIfAborted();
      link.isLoading = false;
      if (this.#isRetiring) setImmediate(() => link.leave());
      return link;
    } catch (error) {
      await link[Symbol.asyncDispose]();
      if (link.survives) return undefined;
      throw link.killedFor ?? error;
    }
  }

  memoryShareOf({ spec }: GraphLink): number {
    const session = this.#sessions.get(spec.plan.sessionKey);
    return session ? session.bytes / session.links / this.#sessionBytes() : 0;
  }

  /** Ends one instance, and the process if it was the last or does not stop. */
  async close(link: GraphLink, worker: Worker): Promise<void> {
    const { clock, finalizeTimeoutUs } = this.#parts;
    const { instance, killedFor, spec } = link;
    const closed = worker.invoke({ op: "close", instance }).catch(() => worker.ended);
    if (!(await within(clock, killedFor ? STOP_GRACE_US : finalizeTimeoutUs, closed))) {
      spec.suspect();
      this.#kill(worker, killedFor ?? new StatusError("INTERNAL", `${spec.label} did not stop`));
    }
    await closed;
    link.end(link.killedFor ?? new StatusError("INTERNAL", `${spec.label} has been finalized`));
    // Its number goes to no other instance until this one has read its progress.
    await new Promise(setImmediate);
    this.#links.delete(instance);
    const session = this.#sessions.get(spec.plan.sessionKey) as SessionUse;
    if (--session.links === 0) this.#sessions.delete(spec.plan.sessionKey);
    if (--this.#users === 0) {
      this.#available.delete(this);
      await worker[Symbol.asyncDispose]();
    } else if (this.#isShared && session.links === 0) {
      this.#unloadedBytes += session.bytes;
      if (this.#unloadedBytes >= LEAST_UNLOADED_BYTES) void this.#retireIfBloated(worker);
    }
  }

  /** With nothing else in the process, there is no reason to wait for a run to stop. */
  killed(cause: StatusError, worker: Worker): void {
    const links = [...this.#links.values()];
    if (links.length === this.#users && links.every((link) => link.killedFor)) this.#kill(worker, cause);
  }

  #kill(worker: Worker, cause: StatusError): void {
    this.#wasKilled = true;
    this.#available.delete(this);
    worker.kill(cause);
  }

  /** Otherwise every load that joined a stopped worker would wait with it. */
  async #killIfStuck(worker: Worker): Promise<void> {
    const answered = worker.invokeNow({ op: "ready" }).catch(() => false);
    if ((await within(this.#parts.clock, ANSWER_TIMEOUT_US, answered)) || this.#wasKilled) return;
    const problem = `the worker of ${this.#label} did not answer within ${ANSWER_TIMEOUT_US / US_PER_SECOND} s`;
    this.#parts.log.error(
      `${problem}, and is killed. Its instances are loaded again, and keep their requests.`,
    );
    this.#kill(worker, new StatusError("INTERNAL", problem));
  }

  #receive(frame: ReceivedFrame): void {
    const handler = this.#links.get(frame.instance)?.callHandler;
    if (handler) handler.receive(frame);
    else frame.lease?.[Symbol.dispose]();
  }

  #ended(cause: StatusError): void {
    this.#available.delete(this);
    const links = [...this.#links.values()];
    const staying = links.filter((link) => !link.isClosing);
    if (this.#isShared || this.#wasKilled) for (const link of staying) link.survives = true;
    if (this.#isShared && !this.#wasKilled && staying.length > 0) {
      const suspects = staying.filter((link) => link.isWorking);
      for (const { spec } of suspects) spec.suspect();
      const names = [...new Set(suspects.map(({ spec }) => spec.label))].join(", ");
      const apart = names && ` Each that was at work gets a worker of its own: ${names}.`;
      this.#parts.log.error(`${cause.message}\nThey are loaded again, and keep their requests.${apart}`);
    }
    for (const link of links) link.end(link.killedFor ?? cause);
  }

  async #retireIfBloated(worker: Worker): Promise<void> {
    const bytes = SPARE_BYTES + 4 * this.#sessionBytes();
    const isBloated = await worker.invoke({ op: "exceeds", bytes }).catch(() => false);
    if (!isBloated || !this.#available.delete(this)) return;
    this.#isRetiring = true;
    this.#parts.log.info(
      `the worker of ${this.#label} is replaced, to give back what unloads have left in it`,
    );
    for (const link of this.#links.values()) link.leave();
  }

  #sessionBytes(): number {
    let sum = 0;
    for (const { bytes } of this.#sessions.values()) sum += bytes;
    return sum;
  }
}
