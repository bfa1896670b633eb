import type { StatusError } from "../base/status.ts";
import type { ReceivedFrame } from "./frame.ts";
import type { FrameWriter } from "./frame-writer.ts";
import type { CallMessage, ControlMessage, RescheduleMessage, StepsMessage } from "./messages.ts";
import type { Progress } from "./progress.ts";

/** Takes the frames and messages that concern calls. */
export interface CallHandler {
  receive(frame: ReceivedFrame): void;
  handle?(message: CallMessage | RescheduleMessage | StepsMessage): void;
  /** The worker is to end once its instances have reopened elsewhere. */
  leave?(): void;
}

/** What one instance has of a worker: all of it, or a part. Disposing it finalizes the instance. */
export interface InstanceLink extends AsyncDisposable {
  readonly pid: number;
  /** The instance's number in frames. */
  readonly instance: number;
  /** How much of the process's memory counts as this instance's, up to 1. */
  readonly memoryShare: number;
  readonly work: FrameWriter;
  readonly progress: Progress;
  /** Why it ended. The progress can be read until the end of that turn of the event loop. */
  readonly ended: Promise<StatusError>;
  /** Whether other instances write to `work` too. */
  readonly hasCompany?: boolean;
  /** Once it has ended: whether the instance is to reopen, and its calls to run again. */
  readonly survives?: boolean;
  callHandler: CallHandler | undefined;
  /** Starts the same instance in another worker. Only for a model that keeps no state. */
  reopen?(abort: AbortSignal): Promise<InstanceLink>;
  notify(message: ControlMessage): void;
  kill(cause: StatusError): void;
  stackTrace(): Promise<string>;
}
