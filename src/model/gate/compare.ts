import { quote } from "../../base/status.ts";
import type { Gate, Tolerance } from "../../config/gate.ts";
import { type Datatype, ELEMENT_BYTES } from "../../tensor/datatype.ts";
import { bfloatToFloat, halfToFloat } from "../../tensor/float16.ts";
import { flatten } from "../../tensor/payload.ts";
import { sameShape, type Tensor } from "../../tensor/tensor.ts";

/** How two answers differ, in words that hold none of their values. */
export interface Difference {
  readonly what: string;
  /** No tolerance covers it: clients would not get what they read now. */
  readonly breaks: boolean;
  /** Orders differences by how bad they are. */
  readonly distance: number;
}

type Read = (data: Buffer, at: number) => number | bigint;

const READERS: Partial<Record<Datatype, Read>> = {
  UINT8: (data, at) => data.readUInt8(at),
  UINT16: (data, at) => data.readUInt16LE(at),
  UINT32: (data, at) => data.readUInt32LE(at),
  UINT64: (data, at) => data.readBigUInt64LE(at),
  INT8: (data, at) => data.readInt8(at),
  INT16: (data, at) => data.readInt16LE(at),
  INT32: (data, at) => data.readInt32LE(at),
  INT64: (data, at) => data.readBigInt64LE(at),
  FP16: (data, at) => halfToFloat(data.readUInt16LE(at)),
  BF16: (data, at) => bfloatToFloat(data.readUInt16LE(at)),
  FP32: (data, at) => data.readFloatLE(at),
  FP64: (data, at) => data.readDoubleLE(at),
};

/** The worst difference, if there is one past the tolerance. Outputs that are new do not count. */
export function compare(
  before: readonly Tensor[],
  after: readonly Tensor[],
  gate: Pick<Gate, "toleranceOf">,
): Difference | undefined {
  let worst: Difference | undefined;
  for (const name of new Set(before.map((output) => output.name))) {
    const isNamed = (output: Tensor): boolean => output.name === name;
    const found = compareOutput(before.filter(isNamed), after.filter(isNamed), gate.toleranceOf(name));
    const difference = found && { ...found, what: `output ${quote(name)} ${found.what}` };
    if (difference?.breaks) return difference;
    worst = worseOf(worst, difference);
  }
  return worst;
}

export function worseOf(a: Difference | undefined, b: Difference | undefined): Difference | undefined {
  return a && !(b && b.distance > a.distance) ? a : b;
}

/** A stream has an output once for each response that holds it. */
function compareOutput(
  before: readonly Tensor[],
  after: readonly Tensor[],
  tolerance: Tolerance,
): Difference | undefined {
  const [old, fresh] = [before[0] as Tensor, after[0]];
  if (!fresh) return changed("is missing", true);
  if (fresh.datatype !== old.datatype) return changed(`is ${fresh.datatype}, and was ${old.datatype}`, true);
  if (!tolerance) return undefined;
  if (after.length !== before.length) return changed("came in another number of responses");
  return before.map((each, index) => compareTensor(each, after[index] as Tensor, tolerance)).reduce(worseOf);
}

function compareTensor(
  before: Tensor,
  after: Tensor,
  { absolute, relative }: NonNullable<Tolerance>,
): Difference | undefined {
  if (!sameShape(before.shape, after.shape)) return changed("changed its shape");
  const [old, fresh] = [flatten(before.data), flatten(after.data)];
  if (old.equals(fresh)) return undefined;
  const read = READERS[before.datatype];
  if (!read || old.length !== fresh.length || before.datatype !== after.datatype) return changed("changed");
  let distance = 0;
  for (let at = 0; at < old.length; at += ELEMENT_BYTES[before.datatype]) {
    const was = read(old, at);
    const is = read(fresh, at);
    if (was === is || Object.is(was, is)) continue;
    // Both are of one type, and 64-bit integers are subtracted exactly.
    const moved = Math.abs(Number((is as number) - (was as number)));
    if (!Number.isFinite(moved)) return changed("changed to or from NaN or infinity");
    if (moved > absolute + relative * Math.abs(Number(was))) distance = Math.max(distance, moved);
  }
  if (distance === 0) return undefined;
  return { what: `moved by up to ${Number(distance.toPrecision(2))}`, breaks: false, distance };
}

function changed(what: string, breaks = false): Difference {
  return { what, breaks, distance: Number.POSITIVE_INFINITY };
}
