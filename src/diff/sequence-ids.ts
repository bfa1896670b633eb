import { randomInt, randomUUID } from "node:crypto";
import type { SequenceId } from "../contract/inference.ts";
import { NUMBER_VIEWS } from "../tensor/numbers.ts";
import { copyOf } from "../tensor/payload.ts";
import { packStrings, unpackStrings } from "../tensor/strings.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** Ids that the server's own clients are unlikely to be using. */
export class FreshIds {
  /** Far from the small numbers that clients count with, and within the narrowest control input, INT32. */
  #next = BigInt(randomInt(2 ** 30, 2 ** 30 + 2 ** 29));

  /** Of the same type, since a model may take only one. */
  like(recorded: SequenceId): SequenceId {
    return typeof recorded === "string" ? `diff-${randomUUID()}` : this.#next++;
  }
}

/** Puts the recorded id back where a model has repeated the fresh one, as a number or inside a string. */
export function withRecordedId(output: Tensor, fresh: SequenceId, recorded: SequenceId): Tensor {
  const { datatype } = output;
  if (datatype === "BYTES") {
    // Latin-1 keeps every byte as it is.
    const id = Buffer.from(String(recorded)).toString("latin1");
    const restore = (text: Buffer): Buffer =>
      Buffer.from(
        text.toString("latin1").replaceAll(String(fresh), () => id),
        "latin1",
      );
    return { ...output, data: packStrings(unpackStrings(output.data).map(restore)) };
  }
  if (typeof fresh === "string" || typeof recorded === "string") return output;
  const data = copyOf(output.data);
  if (datatype === "INT64" || datatype === "UINT64")
    swap(NUMBER_VIEWS[datatype](data.buffer), fresh, recorded);
  else if (datatype === "INT32" || datatype === "UINT32" || datatype === "FP64")
    swap(NUMBER_VIEWS[datatype](data.buffer), Number(fresh), Number(recorded));
  return { ...output, data };
}

function swap<T>(values: { [at: number]: T; readonly length: number }, from: T, to: T): void {
  for (let at = 0; at < values.length; at++) if (values[at] === from) values[at] = to;
}
