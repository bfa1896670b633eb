import { Deferred } from "../base/deferred.ts";
import { type StatusError, toStatus } from "../base/status.ts";
import { Kind, NONE, type ReceivedFrame } from "./frame.ts";
import type { FrameWriter } from "./frame-writer.ts";
import { decodeError, encodeError, type WireError } from "./notes.ts";

export interface Question {
  readonly op: string;
  readonly [argument: string]: unknown;
}

/** Sends a question that wants no answer. */
export function tell(writer: FrameWriter, question: Question): void {
  writer.write({ kind: Kind.ASK, flags: 0, id: 0, note: question, tensors: NONE, outputs: NONE });
}

/**
 * Runs `work` at once, so that questions take effect in the order in which they came, and answers the
 * frame with its outcome. The failure of a question that wants no answer is returned.
 */
export async function answer(
  writer: FrameWriter,
  { id }: ReceivedFrame,
  work: () => unknown,
): Promise<StatusError | undefined> {
  let note: object;
  try {
    note = { value: await work() };
  } catch (thrown) {
    if (id === 0) return toStatus(thrown);
    note = { error: encodeError(toStatus(thrown)) };
  }
  if (id !== 0) writer.write({ kind: Kind.ANSWER, flags: 0, id, note, tensors: NONE, outputs: NONE });
  return undefined;
}

/** The questions that the other side has yet to answer. */
export class OpenQuestions {
  readonly #open = new Map<number, Deferred<unknown>>();
  #lastId = 0;
  #closed: StatusError | undefined;

  ask(writer: FrameWriter, question: Question): Promise<unknown> {
    if (this.#closed) return Promise.reject(this.#closed);
    const id = ++this.#lastId;
    const outcome = new Deferred<unknown>();
    this.#open.set(id, outcome);
    writer.write({ kind: Kind.ASK, flags: 0, id, note: question, tensors: NONE, outputs: NONE });
    return outcome.promise;
  }

  answered(frame: ReceivedFrame): void {
    const { value, error } = frame.note as { value?: unknown; error?: WireError };
    const outcome = this.#open.get(frame.id);
    this.#open.delete(frame.id);
    if (error) outcome?.reject(decodeError(error));
    else outcome?.resolve(value);
  }

  /** Fails every question, later ones too. */
  close(cause: StatusError): void {
    this.#closed = cause;
    for (const outcome of this.#open.values()) outcome.reject(cause);
    this.#open.clear();
  }
}
