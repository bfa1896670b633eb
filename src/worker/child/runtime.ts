import type { Log } from "../../base/log.ts";
import type { InferRequest, Responder } from "../../contract/inference.ts";
import type { QueueState } from "../metadata.ts";
import type { ServerApi } from "./server-api.ts";

/** A request as a runtime sees it. `respond` copies the outputs before it returns. */
export interface WorkerCall extends Responder {
  /** The inputs may lie in shared memory, and are valid only until `execute` is done. */
  readonly request: InferRequest;
  /** The server's number for the call. */
  readonly id: number;
  readonly queue?: QueueState | undefined;
  /** The name of the client's API key, if it has one. */
  readonly keyName?: string | undefined;
  readonly cancelled: boolean;
  /** Whether the reader of the responses has fallen behind. */
  readonly paused: boolean;
  /** Hears of each change to the two above, until the final response. */
  changed: (() => void) | undefined;
  /** Hands it back to the server's queue, unanswered. Only in its own execution, and after a "steps" message. */
  decline(): void;
}

/** Tells the time in the model from the time spent on its inputs and outputs. */
export interface Phases {
  modelStarts(): void;
  modelEnds(): void;
  /** Call it before the final responses, or their calls are recorded without these times. The first call counts. */
  executionEnds(): void;
}

/** A loaded model inside a Node.js worker. */
export interface Runtime {
  /** Every call must get a final response, now or later. A failure that escapes from here ends the worker. */
  execute(batch: readonly WorkerCall[], phases: Phases): void | Promise<void>;
  /** The model's own opinion. It may be asked while `execute` waits. */
  readonly isReady?: (() => Promise<boolean>) | undefined;
}

/** Disposing it finalizes the model. */
export type OwnedRuntime = Runtime & (Disposable | AsyncDisposable);

/** `settings` is what the backend gave to `WorkerInstance.start`. */
export type LoadRuntime<Settings> = (
  settings: Settings,
  log: Log,
  server: ServerApi,
) => OwnedRuntime | Promise<OwnedRuntime>;
