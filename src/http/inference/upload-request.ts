/** Requests to `generate` that are not JSON: a multipart form, or one file as the body. */
import { invalid, quote } from "../../base/status.ts";
import { Pace, type Steps } from "../../base/steps.ts";
import type { TensorSpec } from "../../config/tensor-specs.ts";
import { NO_PARAMETERS, type ParameterValue } from "../../contract/inference.ts";
import type { ClientInput, ModelDescription } from "../../service/api.ts";
import type { Allocator } from "../../tensor/json/read-tensor.ts";
import { JsonReader } from "../../tensor/json/reader.ts";
import { joined } from "../../tensor/json/text.ts";
import { copyInto, type Payload, payloadOf, piecesOf } from "../../tensor/payload.ts";
import { showShape } from "../../tensor/tensor.ts";
import type { FormPart } from "../transport/form.ts";
import { namesOf, readGenerateRequest, readTensor } from "./generate-request.ts";
import { ALL_OUTPUTS, type ParsedBody } from "./infer-request.ts";
import { withLength } from "./raw-request.ts";
import { fitShape } from "./shapes.ts";

/** Longer digits are more likely a name than a number, and would lose some of themselves. */
const JSON_SCALAR = /^(true|false|-?(0|[1-9]\d{0,18})(\.\d{1,20})?([eE][+-]?\d{1,2})?)$/;

export function takesFile(model: ModelDescription): boolean {
  return fileInputs(model).length > 0;
}

export function fileRequest(model: ModelDescription, body: Payload): ParsedBody {
  const [input, ...rivals] = fileInputs(model) as [TensorSpec, ...TensorSpec[]];
  if (rivals.length > 0) {
    throw invalid(
      `the body is not JSON, and as a file it could be any of ${[input, ...rivals].map(({ name }) => quote(name)).join(", ")}. ` +
        "Name its input in a form, as with curl -F NAME=@FILE.",
    );
  }
  return { id: "", inputs: [bytesInput(input, [body])], outputs: ALL_OUTPUTS, parameters: NO_PARAMETERS };
}

/** The required BYTES inputs, or else the optional ones. */
function fileInputs({ inputs }: ModelDescription): TensorSpec[] {
  const all = [...inputs.values()].filter(({ datatype }) => datatype === "BYTES");
  const required = all.filter(({ optional }) => !optional);
  return required.length > 0 ? required : all;
}

/** As in JSON, a name is an input's or else a parameter's. Parts of one name are the items of a list. */
export function* formRequest(
  model: ModelDescription,
  parts: readonly FormPart[],
  allocator: Allocator,
): Steps<ParsedBody> {
  let id = "";
  const inputs: ClientInput[] = [];
  const values = new Map<TensorSpec, Payload[]>();
  const parameters = new Map<string, ParameterValue>();
  for (const { name, isFile, data } of parts) {
    const input = model.inputs.get(name);
    if (input) {
      values.set(input, [...(values.get(input) ?? []), data]);
    } else if (name === "parameters") {
      const json = payloadOf([Buffer.from('{"parameters":'), ...piecesOf(data), Buffer.from("}")]);
      const given = yield* readGenerateRequest(new JsonReader(yield* joined(json)), model.inputs, allocator);
      inputs.push(...given.inputs);
      for (const [key, value] of given.parameters) parameters.set(key, value);
    } else if (isFile || parameters.has(name)) {
      throw invalid(
        `${quote(name)} is ${isFile ? "a file" : "repeated"}, so it cannot be a parameter. ` +
          `As an input it is unknown: the model takes ${namesOf(model.inputs)}.`,
      );
    } else {
      const text = (yield* joined(data)).toString();
      if (name === "id") id = text;
      parameters.set(name, name === "id" ? text : parameterOf(text));
    }
  }

  for (const [spec, items] of values) {
    inputs.push(
      spec.datatype === "BYTES" ? bytesInput(spec, items) : yield* numericInput(spec, items, allocator),
    );
  }
  const batched = model.config.maxBatchSize > 0 ? yield* filledToBatch(inputs, allocator) : inputs;
  return { id, inputs: batched, outputs: ALL_OUTPUTS, parameters };
}

function parameterOf(text: string): ParameterValue {
  return JSON_SCALAR.test(text) ? (new JsonReader(Buffer.from(text)).value() as ParameterValue) : text;
}

function bytesInput({ name, shape: pattern }: TensorSpec, items: readonly Payload[]): ClientInput {
  const shape = fitShape(pattern, items.length);
  if (!shape) {
    throw invalid(
      `input ${quote(name)} has the shape ${showShape(pattern)}, which ${items.length} value(s) do not fill`,
    );
  }
  return {
    name,
    datatype: "BYTES",
    shape,
    data: payloadOf(items.flatMap((item) => piecesOf(withLength(item)))),
  };
}

/** Each item is JSON: a number, a boolean or a list. */
function* numericInput(
  spec: TensorSpec,
  items: readonly Payload[],
  allocator: Allocator,
): Steps<ClientInput> {
  const listed = items.flatMap((item, at) => [Buffer.from(at === 0 ? "[" : ","), ...piecesOf(item)]);
  const json = items.length === 1 ? (items[0] as Payload) : payloadOf([...listed, Buffer.from("]")]);
  const reader = new JsonReader(yield* joined(json));
  const input = yield* readTensor(reader, spec, allocator);
  reader.finish();
  return input;
}

/** An input of one row, such as the language of several recordings, holds for every row. */
function* filledToBatch(inputs: readonly ClientInput[], allocator: Allocator): Steps<ClientInput[]> {
  const rows = Math.max(1, ...inputs.map(({ shape }) => shape[0] as number));
  const pace = new Pace();
  const filled: ClientInput[] = [];
  for (const input of inputs) {
    const { name, shape, data: row } = input;
    if (shape[0] !== 1 || rows === 1) {
      filled.push(input);
      continue;
    }
    const data = allocator.allocate(name, rows * row.length);
    for (let at = 0; at < data.length; at += row.length) {
      copyInto(row, data, at);
      if (pace.due(row.length)) yield;
    }
    filled.push({ ...input, shape: shape.with(0, rows), data });
  }
  return filled;
}
