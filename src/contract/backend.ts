import type { StatusError } from "../base/status.ts";
import type { ChatFormat } from "../chat/format.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { Call, ExecutionTimes } from "./call.ts";
import type { Models } from "./models.ts";

/** One version of a model, on a local disk. */
export interface ModelSource {
  readonly name: string;
  readonly version: number;
  /** Absolute. Holds config.pbtxt and the version folders. */
  readonly directory: string;
  /** The folder in the repository, where `directory` is a copy of some of its files. */
  readonly original?: string;
  /** With its defaults and its instance groups filled in, but not yet completed or validated. */
  readonly config: ModelConfig;
  /** The other models, as this one sees them. */
  readonly models: Models;
}

export interface InstanceSpec {
  readonly name: string;
  readonly kind: "CPU" | "GPU" | "MODEL";
  readonly deviceId: number;
  /** How many instances the model has, for sharing out the cores. */
  readonly siblings: number;
}

/** What an instance may ask of the server, and tells it. */
export interface InstanceHost {
  /**
   * `execute` has returned for the oldest batch. Its calls may end before or after this. There are no
   * times if the batch was skipped; its calls that are left with no holder must then run again. `batch` then
   * also has the calls behind it that are certain to be skipped, so that they keep their order.
   */
  executed(batch: readonly Call[], times: ExecutionTimes | undefined): void;
  /** The model asks to run a call again. The instance has let go of it. Comes before `executed`. */
  reschedule(call: Call): void;
  /** One of its calls has been paused or resumed. */
  pausedChanged(): void;
  /** It has made progress on its open calls, or `Instance.steps` has changed. */
  stepped(): void;
  /** Whether calls are queued that it might run. */
  hasQueuedCalls(): boolean;
  /** The running execution waits for another model until the result is disposed. */
  lendResources(): Disposable;
  /**
   * The instance goes on in another worker once `job` is done, with its calls and sequences. The host bounds the
   * job. If its worker `hasDied`, the wait does not count towards the execute timeout.
   */
  move(hasDied: boolean, abort: AbortSignal, job: (abort: AbortSignal) => Promise<void>): Promise<void>;
  /** Its worker has died, and it will `move`. */
  workerDied?(cause: StatusError): void;
  /**
   * The instance ended without being asked to, and its work has stopped. It fails the calls that it
   * had started. `unstarted` are the batches that it had not, oldest first.
   */
  died(cause: StatusError, unstarted: readonly (readonly Call[])[]): void;
}

/** A batch that an instance has been given. */
export interface Execution {
  readonly batch: readonly Call[];
}

/** Of an instance that runs many calls together in steps, as a language model does. An execution only admits a call. */
export interface StepsState {
  /** Without room it gets no call, so that those which wait keep their priorities and timeouts. */
  readonly hasRoom: boolean;
  readonly isWorking: boolean;
}

/** Runs a model's batches, one at a time. Disposing it finalizes the model and waits, within a bound, for its end. */
export interface Instance extends AsyncDisposable {
  readonly pid: number;
  /** How much of the process's memory counts as this instance's. Absent, all of it. */
  readonly memoryShare?: number;
  /** Calls that it was given and that have not ended. */
  readonly openCalls: number;
  readonly steps?: StepsState | undefined;
  /** The first is running; the rest were sent ahead. Each leaves just before `InstanceHost.executed`. */
  readonly executions: readonly Execution[];
  /** Another batch should wait, however short the executions are. */
  readonly hasEnoughAhead?: boolean;
  /** Batches run in the order given. The instance becomes the holder of the calls. */
  execute(batch: readonly Call[]): void;
  /**
   * Tells the worker to skip what was sent ahead, and lets go of the batches that an earlier call has made
   * certain to be skipped. `InstanceHost.executed` still follows for each.
   */
  recall?(): readonly (readonly Call[])[];
  /** Whether it has run every batch, although `InstanceHost.executed` may be yet to say so. */
  hasFinished?(): boolean;
  /** While other requests wait for the running execution, its paused calls must not hold it up. */
  setContended?(contended: boolean): void;
  /** The model's own opinion, if it has one. */
  isReady(): Promise<boolean>;
  /** Ends the instance now, and no other. `InstanceHost.died` follows, unless disposal has begun. */
  kill(cause: StatusError): void;
  /** Where the model's code is at the moment, if the runtime can tell. */
  stackTrace(): Promise<string>;
}

/** A model that a backend has looked at. It outlives the instances that it starts. */
export interface PreparedModel extends AsyncDisposable {
  /** With what the model's files say about it. */
  readonly config: ModelConfig;
  /** The names of the classes that the model's file gives, by output. A label file overrides them. */
  readonly labels?: ReadonlyMap<string, readonly string[]>;
  /** What the model's file says about chat. Files beside it override the template. */
  readonly chat?: ChatFormat;
  /**
   * `config` is the final form of the one above. A start that fails or is aborted rejects only when
   * nothing of it is left.
   */
  start(config: ModelConfig, spec: InstanceSpec, host: InstanceHost, abort: AbortSignal): Promise<Instance>;
}

/**
 * Begins the reason for which a start fails when its runtime lacks what a GPU needs. The load then goes to the
 * CPU if it may. It is a phrase because it also comes from workers, in Python too.
 */
export const GPU_UNUSABLE = "the GPU cannot be used, because ";

/** Likewise, why a worker ended itself. One request can cause it, so it is no sign of a crash loop. */
export const BROKEN_CONTEXT = "its CUDA context is broken";

export interface Backend {
  /** Installs the runtime that the model needs. That has a limit of its own, and is no part of the load timeout. */
  install?(source: ModelSource, abort: AbortSignal): Promise<void>;
  /** Throws a StatusError that says what is wrong with the model. */
  prepare(source: ModelSource, abort: AbortSignal): Promise<PreparedModel>;
}
