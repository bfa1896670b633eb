/** The generate routes carry no datatypes and no shapes, so these come from the model's metadata. */
import { StatusError } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { errorResponse, type ParameterValue } from "../../contract/inference.ts";
import { fitShape, variableAxes } from "../../http/inference/shapes.ts";
import type { Answer } from "../../recording/capture.ts";
import type { TensorMetadata } from "../../service/api.ts";
import { isDatatype } from "../../tensor/datatype.ts";
import { measure } from "../../tensor/json/measure.ts";
import { readTensorData } from "../../tensor/json/read-tensor.ts";
import { JsonReader } from "../../tensor/json/reader.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { boundedAllocator } from "../backlog.ts";
import { modelsParameters } from "../watch.ts";

export interface ModelTensors {
  readonly inputs: ReadonlyMap<string, TensorMetadata>;
  readonly outputs: ReadonlyMap<string, TensorMetadata>;
}

/** Throws for anything but a model's metadata. */
export function tensorsOf(metadata: Record<keyof ModelTensors, TensorMetadata[]>): ModelTensors {
  const byName = (tensors: TensorMetadata[]): Map<string, TensorMetadata> => {
    if (!tensors.every(({ datatype, shape }) => isDatatype(datatype) && shape.every(Number.isSafeInteger))) {
      throw new Error("a tensor's datatype or shape is wrong");
    }
    return new Map(tensors.map((tensor) => [tensor.name, tensor]));
  };
  return { inputs: byName(metadata.inputs), outputs: byName(metadata.outputs) };
}

/** Throws for an output whose shape would be a guess. */
export function* readGenerated(
  json: Buffer,
  model: ModelTensors,
): Steps<Answer & { readonly version: string }> {
  const reader = new JsonReader(json);
  const allocator = boundedAllocator();
  const outputs: Tensor[] = [];
  const parameters = new Map<string, ParameterValue>();
  for (let key = reader.firstKey("the response"); key !== undefined; key = reader.nextKey()) {
    const declared = model.outputs.get(key);
    if (declared) {
      const extent = yield* measure(reader);
      const isCertain = extent.count === 1 || variableAxes(declared.shape) <= 1;
      const shape = isCertain && fitShape(declared.shape, extent.count);
      if (!shape)
        throw new Error("generate does not give an output's shape, and its metadata leaves that open");
      const head = { name: key, datatype: declared.datatype, shape };
      outputs.push({ ...head, data: yield* readTensorData(reader, head, allocator, extent) });
      continue;
    }
    const value = reader.value();
    if (typeof value === "object")
      throw new Error("a response has a field that is no output and no parameter");
    parameters.set(key, value);
  }
  reader.finish();
  if (parameters.has("error") && !parameters.has("model_name")) {
    return { ...errorResponse(new StatusError("UNKNOWN", String(parameters.get("error")))), version: "" };
  }
  const version = String(parameters.get("model_version") ?? "");
  for (const name of ["model_name", "model_version", "id"]) parameters.delete(name);
  return { outputs, parameters: modelsParameters(parameters), error: undefined, version };
}

/** The data of each whole server-sent event, and where the event ends. */
export function* eventsOf(stream: Buffer): Generator<{ readonly data: Buffer; readonly end: number }> {
  const text = stream.toString("latin1");
  let start = 0;
  for (const { index, 0: blankLine } of text.matchAll(/\r?\n\r?\n/g)) {
    const lines = text.slice(start, index).split(/\r?\n/);
    const data = lines.flatMap((line) => (line.startsWith("data:") ? [line.slice("data:".length)] : []));
    start = index + blankLine.length;
    if (data.length > 0) yield { data: Buffer.from(data.join("\n"), "latin1"), end: start };
  }
}
