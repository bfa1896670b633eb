const MIB = 1024 * 1024;

/** Of one request, with its steps. */
export const MAX_TRACE_TENSOR_BYTES = 4 * MIB;
/** Of the traces that are not yet text. */
export const MAX_HELD_TENSOR_BYTES = 64 * MIB;
/** So that a level that is left on does not fill the disk. */
export const MAX_WRITTEN_TENSOR_BYTES = 256 * MIB;

/** How much of tensors' data may be kept under one set of trace settings. */
export class TensorAllowance {
  readonly #warn: (message: string) => void;
  #heldBytes = 0;
  #takenBytes = 0;
  #hasWarned = false;

  constructor(warn: (message: string) => void) {
    this.#warn = warn;
  }

  /** `traceBytes` is what the same trace has taken so far. */
  take(bytes: number, traceBytes: number): boolean {
    if (traceBytes + bytes > MAX_TRACE_TENSOR_BYTES) return false;
    if (this.#heldBytes + bytes > MAX_HELD_TENSOR_BYTES) return false;
    if (this.#takenBytes + bytes > MAX_WRITTEN_TENSOR_BYTES) {
      if (!this.#hasWarned) {
        this.#warn(
          `traces have taken ${MAX_WRITTEN_TENSOR_BYTES / MIB} MiB of tensors, and now leave their data out. ` +
            "Set the trace level again to go on.",
        );
      }
      this.#hasWarned = true;
      return false;
    }
    this.#heldBytes += bytes;
    this.#takenBytes += bytes;
    return true;
  }

  /** The trace that took them has been turned into text. */
  release(bytes: number): void {
    this.#heldBytes -= bytes;
  }
}
