import { quote } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { booleanParameter } from "../../config/parameters.ts";
import type { ModelDescription } from "../../service/api.ts";
import { FieldError, type Fields } from "../../tensor/json/fields.ts";
import { writeElements } from "../../tensor/json/write-tensor.ts";
import type { JsonWriter } from "../../tensor/json/writer.ts";
import type { CheckRow } from "./rows.ts";

export interface VectorFormat {
  readonly base64: boolean;
  readonly dimensions: number | undefined;
}

export function vectorFormat(fields: Fields): VectorFormat {
  const format = fields.string("encoding_format") ?? "float";
  if (format !== "float" && format !== "base64")
    throw fields.error("encoding_format", 'must be "float" or "base64"');
  const dimensions = fields.integer("dimensions", 1n, 2n ** 31n);
  return {
    base64: format === "base64",
    dimensions: dimensions === undefined ? undefined : Number(dimensions),
  };
}

/** Only a model that was trained for it gives a vector whose start is a vector too. */
export function sizeCheck({ dimensions }: VectorFormat, model: ModelDescription): CheckRow {
  const mayShorten = booleanParameter(model.config, OWN_PARAMETERS.matryoshka);
  return (rows, row) => {
    const size = rows.floats("embedding", row).length;
    if (dimensions === undefined || dimensions === size || (dimensions < size && mayShorten)) return;
    const remedy = "If it was trained to be shortened, set its parameter 'despina.matryoshka' to \"true\".";
    throw new FieldError(
      "dimensions",
      `is ${dimensions}, but the vectors of model ${quote(model.name)} have ${size}. ${dimensions < size ? remedy : "Leave it out."}`,
    );
  };
}

/** Of a vector that has passed `sizeCheck`. */
export function sized(vector: Float32Array, { dimensions = vector.length }: VectorFormat): Float32Array {
  return dimensions === vector.length ? vector : normalized(vector.subarray(0, dimensions));
}

/** Scaled to length 1. */
export function normalized(vector: Float32Array): Float32Array {
  const length = Math.sqrt(dot(vector, vector)) || 1;
  return vector.map((value) => value / length);
}

export function dot(a: Float32Array, b: Float32Array): number {
  return a.reduce((sum, value, at) => sum + value * (b[at] as number), 0);
}

export function* writeVector(
  writer: JsonWriter,
  vector: Float32Array,
  { base64 }: VectorFormat,
): Steps<void> {
  const data = Buffer.from(vector.buffer, vector.byteOffset, vector.byteLength);
  if (base64) {
    writer.text(`"${data.toString("base64")}"`);
    if (writer.pace.due(data.length)) yield;
    return;
  }
  writer.ascii("[");
  yield* writeElements(writer, { name: "", datatype: "FP32", shape: [vector.length], data });
  writer.ascii("]");
}

/** Whether a string of a request could be a file, as base64 or a data: URL. Its start tells enough. */
export function mayBeFile(value: unknown): boolean {
  return typeof value === "string" && /^(data:[^,\s]*,|[\w+/-]{32})/.test(value.slice(0, 256));
}
