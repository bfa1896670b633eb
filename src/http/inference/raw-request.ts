import { invalid, quote } from "../../base/status.ts";
import { NO_PARAMETERS } from "../../contract/inference.ts";
import type { ModelDescription } from "../../service/api.ts";
import { ELEMENT_BYTES } from "../../tensor/datatype.ts";
import { type Payload, payloadOf, piecesOf } from "../../tensor/payload.ts";
import { elementCount, showShape } from "../../tensor/tensor.ts";
import { ALL_OUTPUTS, type InferBody } from "./infer-request.ts";
import { fitShape, variableAxes } from "./shapes.ts";

/** A body with no JSON is the model's only input, or its only required one, as a batch of one. */
export function rawRequest(model: ModelDescription, body: Payload): InferBody {
  const all = [...model.inputs.values()];
  const [input, other] = all.length > 1 ? all.filter(({ optional }) => !optional) : all;
  if (!input || other) {
    throw invalid(
      `Raw request must only have 1 input (found 1) to be deduced but got ${all.length} inputs in ` +
        `${quote(model.name)} model configuration. Describe the inputs in JSON.`,
    );
  }
  const { name, datatype } = input;
  const pattern = model.config.maxBatchSize > 0 ? input.shape.with(0, 1) : input.shape;
  if (variableAxes(pattern) > 1) {
    throw invalid(
      `The shape of the raw input ${quote(name)} can not be deduced because there are more than one ` +
        "variable-sized dimension. Describe the input in JSON.",
    );
  }
  const text = datatype === "BYTES";
  if (text && elementCount(pattern) !== 1) {
    throw invalid(`For BYTE datatype raw input ${quote(name)}, the model must have input shape [1]`);
  }
  const shape = fitShape(pattern, text ? 1 : body.length / ELEMENT_BYTES[datatype]);
  if (!shape) {
    throw invalid(
      `a body with a size of ${body.length} bytes does not fit input ${quote(name)}, ` +
        `which is ${datatype} of shape ${showShape(pattern)}`,
    );
  }
  const inputs = [{ name, datatype, shape, data: text ? withLength(body) : body }];
  return { id: "", inputs, outputs: ALL_OUTPUTS, parameters: NO_PARAMETERS, binaryOutputs: true };
}

/** As one element of a BYTES tensor, with no copy. */
export function withLength(string: Payload): Payload {
  return payloadOf([Buffer.from(Uint32Array.of(string.length).buffer), ...piecesOf(string)]);
}
