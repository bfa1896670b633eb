import { invalid, quote } from "../base/status.ts";
import { Pace, type Steps } from "../base/steps.ts";
import type { Datatype } from "../tensor/datatype.ts";
import { bfloatToFloat, halfToFloat } from "../tensor/float16.ts";
import { isNumberType, NUMBER_VIEWS, type NumberType } from "../tensor/numbers.ts";
import { copyOf, payloadOf } from "../tensor/payload.ts";
import { packStrings } from "../tensor/strings.ts";
import { elementCount, type Tensor } from "../tensor/tensor.ts";

/** Over all rows. Each is a string that the server's one thread must format. */
export const MAX_CLASSES = 1_000_000;

/** In bytes of other work: what it takes to look at one score, and to format one class. */
const SCORE_COST = 4;
const CLASS_COST = 64;
const SCORES_A_STEP = 32 * 1024;

type Score = number | bigint;
type Scores = ArrayLike<Score>;

export function checkClassifiable(name: string, datatype: Datatype): asserts datatype is NumberType {
  if (isNumberType(datatype)) return;
  throw invalid(
    `class result not available for output due to unsupported type '${datatype}'. ` +
      `Only numbers can be ranked: ask for ${quote(name)} without 'classification'.`,
  );
}

/**
 * The `count` highest elements of each row, as "value:index" or "value:index:label". Equal values keep
 * their order, and NaN comes last. The result shares no memory with the tensor.
 */
export function* classify(
  tensor: Tensor,
  count: number,
  batched: boolean,
  labels: readonly string[],
): Steps<Tensor> {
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

  let scores: Scores = NUMBER_VIEWS[datatype](copyOf(tensor.data).buffer); // A copy is aligned.
  if (datatype === "FP16" || datatype === "BF16") {
    scores = yield* widen(scores as Uint16Array, datatype === "FP16" ? halfToFloat : bfloatToFloat);
  }
  const floats = scores instanceof Float32Array || scores instanceof Float64Array;
  const pace = new Pace();
  const pieces: Buffer[] = [];
  const classes: string[] = [];
  for (let start = 0, done = 0; done < total; start += rowLength, done += kept) {
    for (const at of yield* highest(scores, start, start + rowLength, kept, pace)) {
      const value = floats ? showFloat(scores[at] as number) : scores[at];
      const label = labels[at - start];
      classes.push(label ? `${value}:${at - start}:${label}` : `${value}:${at - start}`);
      if (!pace.due(CLASS_COST)) continue;
      pieces.push(packStrings(classes.splice(0)));
      yield;
    }
  }
  pieces.push(packStrings(classes));
  return { name, datatype: "BYTES", shape: [...batchShape, kept], data: payloadOf(pieces) };
}

function* widen(halves: Uint16Array, toFloat: (bits: number) => number): Steps<Float32Array> {
  const floats = new Float32Array(halves.length);
  for (let at = 0; at < halves.length; at++) {
    floats[at] = toFloat(halves[at] as number);
    if (at % SCORES_A_STEP === SCORES_A_STEP - 1) yield;
  }
  return floats;
}

/** The indices of the `count` highest scores, best first. A heap, because a sort could not stop halfway. */
function* highest(scores: Scores, start: number, end: number, count: number, pace: Pace): Steps<Uint32Array> {
  const isWorse = (a: number, b: number): boolean => {
    const first = scores[a] as Score;
    const second = scores[b] as Score;
    if (first !== second && !Number.isNaN(first) && !Number.isNaN(second)) return first < second;
    return (Number(Number.isNaN(first)) - Number(Number.isNaN(second)) || a - b) > 0;
  };
  /** The worst is at its root. */
  const heap = new Uint32Array(count);
  const sink = (index: number, from: number, size: number): void => {
    let at = from;
    for (let child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
      if (child + 1 < size && isWorse(heap[child + 1] as number, heap[child] as number)) child += 1;
      if (!isWorse(heap[child] as number, index)) break;
      heap[at] = heap[child] as number;
    }
    heap[at] = index;
  };
  for (let at = count - 1; at >= 0; at--) {
    sink(start + at, at, count);
    if (pace.due(CLASS_COST)) yield;
  }
  for (let index = start + count; index < end; index++) {
    const enters = isWorse(heap[0] as number, index);
    if (enters) sink(index, 0, count);
    if (pace.due(enters ? CLASS_COST : SCORE_COST)) yield;
  }
  for (let size = count - 1; size > 0; size--) {
    const worst = heap[0] as number;
    sink(heap[size] as number, 0, size);
    heap[size] = worst;
    if (pace.due(CLASS_COST)) yield;
  }
  return heap;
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
