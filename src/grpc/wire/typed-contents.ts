import { invalid, quote } from "../../base/status.ts";
import { type Pace, SLICE_BYTES, type Steps } from "../../base/steps.ts";
import { type Datatype, ELEMENT_BYTES } from "../../tensor/datatype.ts";
import { copyInto, type Payload, payloadOf, piecesOf } from "../../tensor/payload.ts";
import { elementCount, type Shape, showShape } from "../../tensor/tensor.ts";
import { malformed, Reader } from "./reader.ts";
import { FIXED32, FIXED64, SIZED, tag, VARINT } from "./tags.ts";

export interface TypedInput {
  readonly name: string;
  readonly datatype: Datatype;
  readonly shape: Shape;
}

interface Field {
  readonly name: string;
  /** Of one element. */
  readonly wireType: number;
  readonly datatypes: readonly Datatype[];
}

/** The fields of InferTensorContents, which are numbered from 1. */
const FIELDS: readonly Field[] = [
  { name: "bool_contents", wireType: VARINT, datatypes: ["BOOL"] },
  { name: "int_contents", wireType: VARINT, datatypes: ["INT8", "INT16", "INT32"] },
  { name: "int64_contents", wireType: VARINT, datatypes: ["INT64"] },
  { name: "uint_contents", wireType: VARINT, datatypes: ["UINT8", "UINT16", "UINT32"] },
  { name: "uint64_contents", wireType: VARINT, datatypes: ["UINT64"] },
  { name: "fp32_contents", wireType: FIXED32, datatypes: ["FP32"] },
  { name: "fp64_contents", wireType: FIXED64, datatypes: ["FP64"] },
  { name: "bytes_contents", wireType: SIZED, datatypes: ["BYTES"] },
];

const STRING_LENGTH_BYTES = 4;
/** In bytes of other work: what it takes to read one field. */
const FIELD_COST = 32;

/** Turns InferTensorContents into raw data. A message may come in parts, which protobuf joins. */
export function* readTypedContents(
  parts: readonly Payload[],
  input: TypedInput,
  reserve: (bytes: number) => void,
  pace: Pace,
): Steps<Payload> {
  const contents = payloadOf(parts.flatMap(piecesOf));
  const { count, bytes } = yield* measure(new Reader(contents), input, pace);
  const expected = elementCount(input.shape);
  if (count !== expected) {
    throw invalid(
      `input ${quote(input.name)} has contents of size ${count}, ` +
        `but its shape ${showShape(input.shape)} needs ${expected} elements.`,
    );
  }
  reserve(bytes);
  const data = Buffer.allocUnsafe(bytes);
  if (count > 0) yield* fill(data, new Reader(contents), input, pace);
  return data;
}

function* measure(reader: Reader, input: TypedInput, pace: Pace): Steps<{ count: number; bytes: number }> {
  let count = 0;
  let stringBytes = 0;
  while (reader.left > 0) {
    if (pace.due(FIELD_COST)) yield;
    const found = reader.tag();
    const field = FIELDS[(found >>> 3) - 1];
    const before = count;
    if (field?.wireType === SIZED && (found & 7) === SIZED) {
      const length = reader.length();
      reader.advance(length);
      stringBytes += STRING_LENGTH_BYTES + length;
      count += 1;
    } else if (field && (found & 7) === SIZED) {
      count += yield* countPacked(reader, field.wireType, pace);
    } else {
      reader.skip(found);
      if ((found & 7) === field?.wireType) count += 1;
    }
    if (field && count > before && !field.datatypes.includes(input.datatype)) throw wrongField(field, input);
  }
  return { count, bytes: stringBytes + count * ELEMENT_BYTES[input.datatype] };
}

function* countPacked(reader: Reader, wireType: number, pace: Pace): Steps<number> {
  if (wireType === VARINT) {
    let count = 0;
    const outer = reader.enter();
    while (reader.left > 0) {
      const before = reader.left;
      for (const rest = Math.max(before - SLICE_BYTES, 0); reader.left > rest; count++) reader.varint();
      if (pace.due(before - reader.left)) yield;
    }
    reader.leave(outer);
    return count;
  }
  const length = reader.length();
  const width = wireType === FIXED32 ? 4 : 8;
  if (length % width !== 0) throw malformed("a list of floats is cut short");
  reader.advance(length);
  return length / width;
}

function wrongField(given: Field, { name, datatype }: TypedInput): Error {
  const right = FIELDS.find((field) => field.datatypes.includes(datatype));
  return invalid(
    `unexpected explicit tensor data for input tensor ${quote(name)}: ${given.name} cannot hold ${datatype}. ` +
      `Use ${right?.name ?? "raw_input_contents"}.`,
  );
}

/** The contents have been measured: they hold elements, all in the right field. */
function* fill(data: Buffer, reader: Reader, input: TypedInput, pace: Pace): Steps<void> {
  const index = FIELDS.findIndex((field) => field.datatypes.includes(input.datatype));
  const { wireType } = FIELDS[index] as Field;
  const single = tag(index + 1, wireType);
  const packed = tag(index + 1, SIZED);
  const width = ELEMENT_BYTES[input.datatype];
  const view = new DataView(data.buffer, data.byteOffset, data.length);
  for (let at = 0; reader.left > 0; ) {
    if (pace.due(FIELD_COST)) yield;
    const found = reader.tag();
    if (found !== single && found !== packed) {
      reader.skip(found);
    } else if (wireType !== VARINT) {
      const bytes = found === packed ? reader.bytes() : reader.take(width);
      if (wireType === SIZED) at = data.writeUInt32LE(bytes.length, at);
      copyInto(bytes, data, at);
      at += bytes.length;
    } else if (found === single) {
      copyInteger(reader, view, at, input);
      at += width;
    } else {
      const outer = reader.enter();
      while (reader.left > 0) {
        const before = reader.left;
        const rest = Math.max(before - SLICE_BYTES, 0);
        for (; reader.left > rest; at += width) copyInteger(reader, view, at, input);
        if (pace.due(before - reader.left)) yield;
      }
      reader.leave(outer);
    }
  }
}

function copyInteger(reader: Reader, view: DataView, at: number, input: TypedInput): void {
  reader.varint();
  const { low, high } = reader;
  switch (input.datatype) {
    case "INT64":
    case "UINT64":
      view.setInt32(at, low, true);
      view.setInt32(at + 4, high, true);
      break;
    case "INT32":
    case "UINT32":
      view.setInt32(at, low, true);
      break;
    case "INT16":
      view.setInt16(at, inRange(low, -0x8000, 0x7fff, input), true);
      break;
    case "UINT16":
      view.setUint16(at, inRange(low >>> 0, 0, 0xffff, input), true);
      break;
    case "INT8":
      view.setInt8(at, inRange(low, -0x80, 0x7f, input));
      break;
    case "UINT8":
      view.setUint8(at, inRange(low >>> 0, 0, 0xff, input));
      break;
    default:
      view.setUint8(at, (low | high) === 0 ? 0 : 1);
  }
}

function inRange(value: number, least: number, most: number, { name, datatype }: TypedInput): number {
  if (value >= least && value <= most) return value;
  throw invalid(`input ${quote(name)} holds ${value}, but ${datatype} takes only ${least} to ${most}.`);
}
