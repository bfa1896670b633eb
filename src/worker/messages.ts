/**
 * Every message of the worker protocol. python/despina_worker/messages.py is the twin of this file, and
 * conformance.test.ts holds both workers to it.
 */
import type { Log } from "../base/log.ts";
import type { MetricKind } from "../metrics/custom.ts";

/** To a Python worker, before it is initialized. */
type PythonSetup =
  | {
      readonly op: "load";
      readonly name: string;
      readonly file: string;
      readonly module: string;
      readonly folders: readonly string[];
      readonly directory: string;
      readonly keptSources: string | null;
    }
  | { readonly op: "complete"; readonly config: string; readonly defaultMaxBatchSize: number };

/** To a TypeScript worker, before it is initialized. */
type TypeScriptSetup =
  { readonly op: "import"; readonly entry: string; readonly bundle: string } | { readonly op: "declare" };

/** To an ONNX worker that will not be initialized. `session` is a `SessionPlan`. */
type OnnxSetup = { readonly op: "describe"; readonly session: unknown };

/** To an ONNX worker, in place of `initialize`. It takes them at once. `plan` is an `InstancePlan`. */
type InstanceMessage =
  | { readonly op: "open"; readonly instance: number; readonly plan: unknown }
  | { readonly op: "close"; readonly instance: number }
  /** Whether it holds more than this, when it has given back all that it can. */
  | { readonly op: "exceeds"; readonly bytes: number };

/** To a llama worker, before it is initialized. */
type LlamaSetup = { readonly op: "readVocabulary"; readonly file: string };

export type SetupMessage = PythonSetup | TypeScriptSetup | OnnxSetup | LlamaSetup;

/** To a worker, in turn with its batches. */
export type WorkMessage =
  | SetupMessage
  | InstanceMessage
  | { readonly op: "initialize"; readonly settings: unknown }
  | { readonly op: "finalize" };

/** From the side that sent a request to the side that runs it. */
export type CallMessage =
  | { readonly op: "cancel"; readonly id: number }
  | { readonly op: "pause"; readonly id: number; readonly paused: boolean };

/**
 * Its result comes after every pause that the responses before it have caused. Shared memory takes gigabytes
 * at once, so without it a stream could run that far ahead of a reader that is too busy to pause it.
 */
type Ping = { readonly op: "ping" };
export const PING_EVERY_BYTES: number = 4 * 1024 * 1024;

/** To a worker, which takes it even while the model runs. */
export type ControlMessage =
  | CallMessage
  | Ping
  /** Whether other requests wait for the end of the running execution, which has a paused call. */
  | { readonly op: "contended"; readonly contended: boolean }
  /** Give back idle shared memory. */
  | { readonly op: "trim" }
  | { readonly op: "ready" }
  /** Write where the model's code stands to the control socket. */
  | { readonly op: "stack" };

/** From a worker: run this call again; and later, no old sender is left that could answer it. */
export type RescheduleMessage = { readonly op: "reschedule" | "forget"; readonly id: number };

/**
 * From a worker that runs many calls in steps, outside its executions: whenever this changes, and now and then
 * while it works. It is then offered one call at a time, and hands one back by skipping its execution.
 */
export type StepsMessage = { readonly op: "steps"; readonly hasRoom: boolean; readonly isWorking: boolean };

/** From a worker at any time, from the model's import to its last destructor. */
export type ServiceMessage =
  | Ping
  | { readonly op: "log"; readonly level: keyof Log; readonly message: string }
  | {
      readonly op: "openFamily";
      readonly handle: number;
      readonly name: string;
      readonly description: string;
      readonly kind: MetricKind;
    }
  | {
      readonly op: "openMetric";
      readonly handle: number;
      readonly family: number;
      readonly labels: Readonly<Record<string, string>>;
      /** Numbers travel as text, because JSON has no NaN or Infinity. */
      readonly buckets: readonly string[] | null;
    }
  | { readonly op: "closeFamily" | "value"; readonly handle: number }
  | { readonly op: "increment" | "set" | "observe"; readonly handle: number; readonly value: string }
  | { readonly op: "observeAll"; readonly handle: number; readonly values: readonly number[] }
  | { readonly op: "isModelReady"; readonly name: string; readonly version: number }
  | {
      readonly op: "loadModel";
      readonly name: string;
      readonly config: string;
      /** Base64, by path. */
      readonly files: Readonly<Record<string, string>>;
    }
  | { readonly op: "unloadModel"; readonly name: string; readonly dependents: boolean };

export type WorkerMessage = CallMessage | RescheduleMessage | StepsMessage | ServiceMessage;
export type Message = WorkMessage | ControlMessage | WorkerMessage;

interface Results {
  /** The configuration as JSON, if the model completes it. */
  complete: string | null;
  initialize: { readonly judgesReadiness: boolean };
  /** Whether some of the worker's slots still hold memory. */
  trim: boolean;
  ready: boolean;
  exceeds: boolean;
}

export type ResultOf<M extends Message> = M["op"] extends keyof Results ? Results[M["op"]] : unknown;
