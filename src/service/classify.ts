import { invalid, quote } from "../base/status.ts";
import type { Datatype } from "../tensor/datatype.ts";
import { bfloatToFloat, halfToFloat } from "../tensor/float16.ts";
import { copyOf } from "../tensor/payload.ts";
import { packStrings } from "../tensor/strings.ts";
import { elementCount, type Tensor } from "../tensor/tensor.ts";

/** Over all rows. Each is a string that the server's one thread must format. */
export const MAX_CLASSES = 1_000_000;

type Score = number | bigint;
type Scores = ArrayLike<Score>;

const SCORES = {
  UINT8: (bytes) => new Uint8Array(bytes),
  UINT16: (bytes) => new Uint16Array(bytes),
  UINT32: (bytes) => new Uint32Array(bytes),
  UINT64: (bytes) => new BigUint64Array(bytes),
  INT8: (bytes) => new Int8Array(bytes),
  INT16: (bytes) => new Int16Array(bytes),
  INT32: (bytes) => new Int32Array(bytes),
  INT64: (bytes) => new BigInt64Array(bytes),
  FP16: (bytes) => widen(new Uint16Array(bytes), halfToFloat),
  BF16: (bytes) => widen(new Uint16Array(bytes), bfloatToFloat),
  FP32: (bytes) => new Float32Array(bytes),
  FP64: (bytes) => new Float64Array(bytes),
} satisfies Partial<Record<Datatype, (bytes: ArrayBufferLike) => Scores>>;

export function checkClassifiable(name: string, datatype: Datatype): asserts datatype is keyof typeof SCORES {
  if (datatype in SCORES) return;
  throw invalid(
    `class result not available for output due to unsupported type '${datatype}'. ` +
      `Only numbers can be ranked: ask for ${quote(name)} without 'classification'.`,
  );
}

/**
 * The `count` highest elements of each row, as "value:index" or "value:index:label". Equal values keep
 * their order, and NaN comes last. The result shares no memory with the tensor.
 */
export function classify(tensor: Tensor, count: number, batched: boolean, labels: readonly string[]): Tensor {
  const { name, datatype, shape } = tensor;
  checkClassifiable(name, datatype);
  const batchShape = batched ? shape.slice(0, 1) : [];
  const rowLength = elementCount(shape.slice(batchShape.length));
  const kept = Math.min(count, rowLength);
  const total = elementCount(batchShape) * kept;
  if (total > MAX_CLASSES) {
    throw invalid(
      `classification output tensor too large: ${quote(name)} would have ${total} classes, and the limit is ` +
        `${MAX_CLASSES}. Ask for fewer.`,
    );
  }

  const scores: Scores = SCORES[datatype](copyOf(tensor.data).buffer); // A copy is aligned.
  const floats = scores instanceof Float32Array || scores instanceof Float64Array;
  const classes: string[] = [];
  for (let start = 0; classes.length < total; start += rowLength) {
    for (const at of highest(scores, start, start + rowLength, kept)) {
      const value = floats ? showFloat(scores[at] as number) : scores[at];
      const label = labels[at - start];
      classes.push(label ? `${value}:${at - start}:${label}` : `${value}:${at - start}`);
    }
  }
  return { name, datatype: "BYTES", shape: [...batchShape, kept], data: packStrings(classes) };
}

function widen(halves: Uint16Array, toFloat: (bits: number) => number): Float32Array {
  const floats = new Float32Array(halves.length);
  for (let at = 0; at < halves.length; at++) floats[at] = toFloat(halves[at] as number);
  return floats;
}

/** The places of the `count` highest scores, best first. Candidates gather and are cut back in rounds. */
function highest(scores: Scores, start: number, end: number, count: number): number[] {
  const order = (a: number, b: number): number => {
    const first = scores[a] as Score;
    const second = scores[b] as Score;
    if (first > second) return -1;
    if (first < second) return 1;
    return Number(Number.isNaN(first)) - Number(Number.isNaN(second)) || a - b;
  };
  const best: number[] = [];
  let worstKept: number | undefined;
  for (let at = start; at < end; at++) {
    if (worstKept !== undefined && order(at, worstKept) > 0) continue;
    if (best.push(at) < 2 * count) continue;
    best.sort(order).length = count;
    worstKept = best[count - 1];
  }
  return best.sort(order).slice(0, count);
}

/** As C's "%f", which is what clients parse. */
function showFloat(value: number): string {
  if (Number.isNaN(value)) return "nan";
  if (value < 0 || Object.is(value, -0)) return `-${showFloat(-value)}`;
  if (value === Number.POSITIVE_INFINITY) return "inf";
  if (value >= 1e21) return `${BigInt(value)}.000000`;
  // Odd multiples of 1/128 lie halfway. C rounds them to even, and toFixed up: these are the ones that differ.
  return (value * 128) % 4 === 1 ? value.toFixed(7).slice(0, -1) : value.toFixed(6);
}
