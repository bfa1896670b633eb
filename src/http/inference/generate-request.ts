import { invalid, quote } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import type { ParameterValue } from "../../contract/inference.ts";
import type { ClientInput, TensorMetadata } from "../../service/api.ts";
import { OPEN_BRACE } from "../../tensor/json/characters.ts";
import { measure } from "../../tensor/json/measure.ts";
import { type Allocator, readTensorData } from "../../tensor/json/read-tensor.ts";
import type { JsonReader } from "../../tensor/json/reader.ts";
import { showShape } from "../../tensor/tensor.ts";
import { asString, invalidParameter } from "../fields.ts";
import { ALL_OUTPUTS, type ParsedBody } from "./infer-request.ts";
import { fitShape, variableAxes } from "./shapes.ts";

/** A key that names an input is that input, and any other is a parameter, at the top or in `parameters`. */
export function* readGenerateRequest(
  reader: JsonReader,
  declared: ReadonlyMap<string, TensorMetadata>,
  allocator: Allocator,
): Steps<ParsedBody> {
  let id = "";
  const inputs: ClientInput[] = [];
  const parameters = new Map<string, ParameterValue>();

  function* readMembers(top: boolean): Steps<void> {
    for (let key = reader.firstKey("the request"); key !== undefined; key = reader.nextKey()) {
      if (reader.takeNull()) continue;
      const input = declared.get(key);
      if (input) inputs.push(yield* readTensor(reader, input, allocator));
      else if (top && key === "parameters") {
        if (reader.peek() !== OPEN_BRACE)
          throw invalid(
            `Expected JSON object for keyword: 'parameters', but found ${reader.excerpt(reader.at)}`,
          );
        yield* readMembers(false);
      } else {
        const value = reader.value() ?? "";
        if (typeof value === "object") {
          throw invalid(
            `${top ? "" : "Converting keyword: 'parameters': "}${invalidParameter(key)} ` +
              `As an input it is unknown: the model takes ${namesOf(declared)}.`,
          );
        }
        parameters.set(key, value);
        if (top && key === "id") id = asString(value, "id");
      }
    }
  }

  if (!reader.atEnd()) yield* readMembers(true);
  reader.finish();
  return { id, inputs, outputs: ALL_OUTPUTS, parameters };
}

export function namesOf(inputs: ReadonlyMap<string, unknown>): string {
  return Array.from(inputs.keys(), quote).join(", ") || "none";
}

export function* readTensor(
  reader: JsonReader,
  input: TensorMetadata,
  allocator: Allocator,
): Steps<ClientInput> {
  const { name, datatype } = input;
  const extent = yield* measure(reader);
  // Flattening rows that could have any length would give the model another shape than the client meant.
  const ambiguous = extent.depth > 1 && extent.count > 1 && variableAxes(input.shape) > 1;
  const shape = ambiguous ? undefined : fitShape(input.shape, extent.count);
  if (!shape) {
    throw invalid(
      `The schema can not convert input ${quote(name)} to tensor with proper shape: it takes a flat list ` +
        `that fills ${showShape(input.shape)}. To give a shape yourself, use infer.`,
    );
  }
  const data = yield* readTensorData(reader, { name, datatype, shape }, allocator, extent);
  return { name, datatype, shape, data };
}
