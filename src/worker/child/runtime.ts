import type { Log } from "../../base/log.ts";
import type { InferRequest, Responder } from "../../contract/inference.ts";

/** A request as a runtime sees it. `respond` copies the outputs before it returns. */
export interface WorkerCall extends Responder {
  /** The inputs may lie in shared memory, and are valid only until `execute` is done. */
  readonly request: InferRequest;
}

/** Tells the time in the model from the time spent on its inputs and outputs. */
export interface Phases {
  modelStarts(): void;
  modelEnds(): void;
}

/** A loaded model inside a Node.js worker. Disposing it finalizes the model. */
export interface Runtime extends Disposable {
  /** Every call must get a final response. A failure that escapes from here ends the worker. */
  execute(batch: readonly WorkerCall[], phases: Phases): void | Promise<void>;
  /** Large tensors have stopped coming: a good moment to give memory back. */
  trim(): void;
}

/** `settings` is what the backend gave to `WorkerInstance.start`. */
export type LoadRuntime<Settings> = (settings: Settings, log: Log) => Runtime | Promise<Runtime>;
