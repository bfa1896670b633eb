import { Deferred } from "../base/deferred.ts";
import { type StatusError, toStatus } from "../base/status.ts";
import { Kind, NONE, type ReceivedFrame } from "./frame.ts";
import type { FrameWriter } from "./frame-writer.ts";
import type { Message, ResultOf } from "./messages.ts";
import { decodeError, encodeError, type WireError } from "./metadata.ts";

/** Sends a message that wants no result. */
export function notify(writer: FrameWriter, message: Message): void {
  writer.write({ kind: Kind.MESSAGE, flags: 0, id: 0, metadata: message, tensors: NONE, outputs: NONE });
}

/**
 * Runs `work` at once, so that messages take effect in the order in which they came, and sends its result.
 * The failure of a message that wants no result is returned.
 */
export async function sendResult(
  writer: FrameWriter,
  { id }: ReceivedFrame,
  work: () => unknown,
): Promise<StatusError | undefined> {
  let metadata: object;
  try {
    metadata = { value: await work() };
  } catch (thrown) {
    if (id === 0) return toStatus(thrown);
    metadata = { error: encodeError(toStatus(thrown)) };
  }
  if (id !== 0) writer.write({ kind: Kind.RESULT, flags: 0, id, metadata, tensors: NONE, outputs: NONE });
  return undefined;
}

/** The messages whose results the other side has yet to send. */
export class PendingResults {
  readonly #open = new Map<number, Deferred<unknown>>();
  #lastId = 0;
  #closed: StatusError | undefined;

  invoke<M extends Message>(writer: FrameWriter, message: M): Promise<ResultOf<M>> {
    if (this.#closed) return Promise.reject(this.#closed);
    const id = ++this.#lastId;
    const outcome = new Deferred<unknown>();
    this.#open.set(id, outcome);
    writer.write({ kind: Kind.MESSAGE, flags: 0, id, metadata: message, tensors: NONE, outputs: NONE });
    return outcome.promise as Promise<ResultOf<M>>;
  }

  settle(frame: ReceivedFrame): void {
    const { value, error } = frame.metadata as { value?: unknown; error?: WireError };
    const outcome = this.#open.get(frame.id);
    this.#open.delete(frame.id);
    if (error) outcome?.reject(decodeError(error));
    else outcome?.resolve(value);
  }

  /** Fails every invocation, later ones too. */
  close(cause: StatusError): void {
    this.#closed = cause;
    for (const outcome of this.#open.values()) outcome.reject(cause);
    this.#open.clear();
  }
}
