import { invalid, quote } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { NO_PARAMETERS, type Parameters, type ParameterValue } from "../../contract/inference.ts";
import type { ClientInput, ClientOutput, ClientRequest } from "../../service/api.ts";
import type { Allocator } from "../../tensor/json/read-tensor.ts";
import type { JsonReader } from "../../tensor/json/reader.ts";
import { asBoolean, asParameters, asString, unparsable } from "../fields.ts";
import { type BinaryData, readInput } from "./infer-input.ts";

/** The part of a request that its body holds. */
export type ParsedBody = Pick<ClientRequest, "id" | "inputs" | "outputs" | "parameters">;

export interface AskedInference extends ParsedBody {
  /** The outputs to send as bytes after the JSON: all, none, or those named. */
  readonly binaryOutputs: boolean | ReadonlySet<string>;
}

export const ALL_OUTPUTS: readonly ClientOutput[] = [];

export function* readInferRequest(
  reader: JsonReader,
  binary: BinaryData,
  allocator: Allocator,
): Steps<AskedInference> {
  let id = "";
  let inputs: ClientInput[] | undefined;
  let outputs = ALL_OUTPUTS;
  let parameters: Map<string, ParameterValue> | undefined;
  for (let key = reader.firstKey("the request"); key !== undefined; key = reader.nextKey()) {
    if (reader.takeNull()) continue;
    if (key === "inputs") {
      inputs = [];
      for (let more = reader.firstItem("'inputs'"); more; more = reader.nextItem()) {
        inputs.push(yield* readInput(reader, binary, allocator));
      }
    } else if (key === "outputs") outputs = readOutputs(reader);
    else if (key === "parameters") parameters = asParameters(reader.object("'parameters'"));
    else if (key === "id") id = asString(reader.value(), "id");
    else reader.value();
  }
  reader.finish();
  if (!inputs) throw unparsable("inputs", "an array of tensors");
  binary.finish();

  const allBinary = asBoolean(parameters?.get("binary_data_output") ?? false, "binary_data_output");
  parameters?.delete("binary_data_output");
  // As in Triton, an output that is named goes by its own parameter alone.
  const binaryOutputs = outputs.length === 0 ? allBinary : binaryNames(outputs);
  return { id, inputs, outputs, parameters: parameters ?? NO_PARAMETERS, binaryOutputs };
}

function readOutputs(reader: JsonReader): ClientOutput[] {
  const outputs: ClientOutput[] = [];
  for (let more = reader.firstItem("'outputs'"); more; more = reader.nextItem()) {
    let name: string | undefined;
    let parameters: Parameters | undefined;
    for (let key = reader.firstKey("an output"); key !== undefined; key = reader.nextKey()) {
      if (reader.takeNull()) continue;
      if (key === "name") name = asString(reader.value(), "name");
      else if (key === "parameters") parameters = asParameters(reader.object("'parameters'"));
      else reader.value();
    }
    if (name === undefined) throw unparsable("name", "given for every output");
    outputs.push({ name, parameters });
  }
  return outputs;
}

function binaryNames(outputs: readonly ClientOutput[]): ReadonlySet<string> | false {
  let names: Set<string> | undefined;
  for (const { name, parameters } of outputs) {
    if (!asBoolean(parameters?.get("binary_data") ?? false, "binary_data")) continue;
    if (parameters?.has("shared_memory_region")) {
      throw invalid(
        `Output can't set both 'shared_memory_region' and 'binary_data', but ${quote(name)} does`,
      );
    }
    names ??= new Set();
    names.add(name);
  }
  return names ?? false;
}
