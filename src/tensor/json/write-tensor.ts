import type { Steps } from "../../base/steps.ts";
import { type Datatype, ELEMENT_BYTES } from "../datatype.ts";
import { halfToFloat } from "../float16.ts";
import { Rope } from "../payload.ts";
import type { Tensor } from "../tensor.ts";
import { BACKSLASH, COMMA, QUOTE, SPACE, viewOf } from "./characters.ts";
import { LENGTH_BYTES } from "./string-elements.ts";
import { joined } from "./text.ts";
import { doubleToJson, MAX_WRITTEN_BYTES, writeAscii, writeFloat32, writeInteger } from "./write-number.ts";
import type { JsonWriter } from "./writer.ts";

/** Writes the element at `offset` of `data` to `out` at `at`, and returns where it ends. */
type WriteElement = (out: DataView, at: number, data: DataView, offset: number) => number;

const scratch = new DataView(new ArrayBuffer(4));
const SAFE_HIGH_WORD = 2 ** 21;

const WRITERS: Readonly<Record<Exclude<Datatype, "BYTES">, WriteElement>> = {
  BOOL: (out, at, data, offset) => writeAscii(out, at, data.getUint8(offset) ? "true" : "false"),
  UINT8: (out, at, data, offset) => writeInteger(out, at, data.getUint8(offset)),
  UINT16: (out, at, data, offset) => writeInteger(out, at, data.getUint16(offset, true)),
  UINT32: (out, at, data, offset) => writeInteger(out, at, data.getUint32(offset, true)),
  UINT64: (out, at, data, offset) => {
    const high = data.getUint32(offset + 4, true);
    return high < SAFE_HIGH_WORD
      ? writeInteger(out, at, high * 2 ** 32 + data.getUint32(offset, true))
      : writeAscii(out, at, `${data.getBigUint64(offset, true)}`);
  },
  INT8: (out, at, data, offset) => writeInteger(out, at, data.getInt8(offset)),
  INT16: (out, at, data, offset) => writeInteger(out, at, data.getInt16(offset, true)),
  INT32: (out, at, data, offset) => writeInteger(out, at, data.getInt32(offset, true)),
  INT64: (out, at, data, offset) => {
    const high = data.getInt32(offset + 4, true);
    return Math.abs(high) < SAFE_HIGH_WORD
      ? writeInteger(out, at, high * 2 ** 32 + data.getUint32(offset, true))
      : writeAscii(out, at, `${data.getBigInt64(offset, true)}`);
  },
  // Few clients have a 16-bit type to round to, so these get the digits of a float32.
  FP16: (out, at, data, offset) => {
    scratch.setFloat32(0, halfToFloat(data.getUint16(offset, true)));
    return writeFloat32(out, at, scratch.getInt32(0));
  },
  BF16: (out, at, data, offset) => writeFloat32(out, at, data.getUint16(offset, true) << 16),
  FP32: (out, at, data, offset) => writeFloat32(out, at, data.getInt32(offset, true)),
  FP64: (out, at, data, offset) => writeAscii(out, at, doubleToJson(data.getFloat64(offset, true))),
};

const LIKELY_GROWTH = 3.5;

/** Writes the elements of a well-formed tensor, with commas between them and no brackets around them. */
export function* writeElements(writer: JsonWriter, tensor: Tensor): Steps<void> {
  const data = tensor.data instanceof Rope ? yield* joined(tensor.data) : tensor.data;
  const { datatype } = tensor;
  if (datatype === "BYTES") return yield* writeStrings(writer, data);
  const view = viewOf(data);
  for (let offset = 0; offset < data.length; ) {
    writer.reserve(MAX_WRITTEN_BYTES, Math.ceil((data.length - offset) * LIKELY_GROWTH));
    const from = writer.at;
    offset = fillWithNumbers(writer, view, offset, ELEMENT_BYTES[datatype], WRITERS[datatype]);
    if (writer.pace.due(writer.at - from)) yield;
  }
}

/** Stops at the end of the data or of the writer's piece, and returns the offset reached in the data. */
function fillWithNumbers(
  writer: JsonWriter,
  data: DataView,
  start: number,
  elementBytes: number,
  write: WriteElement,
): number {
  const out = writer.view;
  const last = out.byteLength - MAX_WRITTEN_BYTES;
  const size = data.byteLength;
  let at = writer.at;
  let offset = start;
  for (; offset < size && at <= last; offset += elementBytes) {
    if (offset > 0) out.setUint8(at++, COMMA);
    at = write(out, at, data, offset);
  }
  writer.at = at;
  return offset;
}

const LONGEST_ESCAPE_BYTES = 6;
const ESCAPES = Array.from({ length: BACKSLASH + 1 }, (_, byte) =>
  JSON.stringify(String.fromCharCode(byte)).slice(1, -1),
);

/** Bytes that are not UTF-8 pass as they are: a stream's token may end in the middle of a character. */
function* writeStrings(writer: JsonWriter, data: Buffer): Steps<void> {
  for (let offset = 0; offset < data.length; ) {
    if (offset > 0) writer.byte(COMMA);
    const end = offset + LENGTH_BYTES + data.readUInt32LE(offset);
    if (end > data.length) throw new RangeError("a string of a BYTES output runs past the end of its data");
    offset += LENGTH_BYTES;
    writer.byte(QUOTE);
    do {
      writer.reserve(LONGEST_ESCAPE_BYTES, data.length - offset);
      const from = writer.at;
      offset = fillWithText(writer, data, offset, end);
      if (writer.pace.due(LENGTH_BYTES + writer.at - from)) yield;
    } while (offset < end);
    writer.byte(QUOTE);
  }
}

function fillWithText(writer: JsonWriter, data: Buffer, start: number, end: number): number {
  const out = writer.view;
  const last = out.byteLength - LONGEST_ESCAPE_BYTES;
  let at = writer.at;
  let offset = start;
  for (; offset < end && at <= last; offset++) {
    const byte = data[offset] as number;
    if (byte >= SPACE && byte !== QUOTE && byte !== BACKSLASH) out.setUint8(at++, byte);
    else at = writeAscii(out, at, ESCAPES[byte] as string);
  }
  writer.at = at;
  return offset;
}
