import { Deferred } from "../../base/deferred.ts";
import type { StatusError } from "../../base/status.ts";
import type { FrameWriter } from "../../worker/frame-writer.ts";
import type { CallHandler, InstanceLink } from "../../worker/link.ts";
import type { Progress } from "../../worker/progress.ts";
import type { Worker } from "../../worker/worker.ts";
import type { InstancePlan } from "./plan.ts";

export interface LinkSpec {
  readonly plan: InstancePlan;
  /** For messages: "model 'x'". */
  readonly label: string;
  readonly weightBytes: number;
  /** The model may have caused the end of a shared worker. */
  suspect(): void;
  reopen(abort: AbortSignal): Promise<InstanceLink>;
}

export interface LinkOwner {
  memoryShareOf(link: GraphLink): number;
  killed(cause: StatusError, worker: Worker): void;
  close(link: GraphLink, worker: Worker): Promise<void>;
}

/** One instance's part of an ONNX worker. */
export class GraphLink implements InstanceLink {
  readonly instance: number;
  readonly spec: LinkSpec;
  readonly work: FrameWriter;
  readonly progress: Progress;
  readonly hasCompany: boolean;
  callHandler: CallHandler | undefined;
  isLoading = true;
  survives = false;
  killedFor: StatusError | undefined;
  readonly #owner: LinkOwner;
  readonly #worker: Worker;
  readonly #ended = new Deferred<StatusError>();
  #closed: Promise<void> | undefined;

  constructor(owner: LinkOwner, worker: Worker, instance: number, spec: LinkSpec) {
    this.#owner = owner;
    this.#worker = worker;
    this.instance = instance;
    this.spec = spec;
    this.hasCompany = spec.plan.isShared;
    this.work = worker.work;
    this.progress = worker.progress.of(instance);
    this.progress.clear();
  }

  get pid(): number {
    return this.#worker.pid;
  }

  get memoryShare(): number {
    return this.#owner.memoryShareOf(this);
  }

  get ended(): Promise<StatusError> {
    return this.#ended.promise;
  }

  get isClosing(): boolean {
    return this.#closed !== undefined;
  }

  get isWorking(): boolean {
    return this.isLoading || this.progress.lastStarted > this.progress.lastFinished;
  }

  reopen(abort: AbortSignal): Promise<InstanceLink> {
    return this.spec.reopen(abort);
  }

  leave(): void {
    if (!this.isClosing) this.callHandler?.leave?.();
  }

  /** A graph has no use for cancellations and pauses. */
  notify(): void {}

  kill(cause: StatusError): void {
    this.killedFor ??= cause;
    this.#owner.killed(cause, this.#worker);
    void this[Symbol.asyncDispose]();
  }

  async stackTrace(): Promise<string> {
    return "It is in a run of ONNX Runtime, or its process has been stopped.";
  }

  end(cause: StatusError): void {
    this.#ended.resolve(cause);
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#closed ??= this.#owner.close(this, this.#worker);
    return this.#closed;
  }
}
