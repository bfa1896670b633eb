import { readFile } from "node:fs/promises";
import path from "node:path";
import { invalid, messageOf, type StatusError } from "../../base/status.ts";
import { datatypeOf } from "../../config/tensor-specs.ts";
import type { InferResponse } from "../../contract/inference.ts";
import type {
  ModelConfig,
  ModelSequenceBatching,
  ModelSequenceBatching_State,
} from "../../generated/model_config_pb.ts";
import { ELEMENT_BYTES } from "../../tensor/datatype.ts";
import { copyOf } from "../../tensor/payload.ts";
import { countStrings } from "../../tensor/strings.ts";
import { elementCount, type Tensor } from "../../tensor/tensor.ts";
import { zeros } from "./zeros.ts";

const INITIAL_STATE_FOLDER = "initial_state";

/** Tensors that the server carries from each response of a sequence to its next request. */
export class ImplicitState {
  /** Under their input names. Sequences share them. */
  readonly initial: readonly Tensor[];
  readonly #outputNames: readonly string[];

  private constructor(initial: readonly Tensor[], outputNames: readonly string[]) {
    this.initial = initial;
    this.#outputNames = outputNames;
  }

  /** Undefined if the model has no state. */
  static async load(
    config: ModelConfig,
    { state }: ModelSequenceBatching,
    modelDirectory: string,
  ): Promise<ImplicitState | undefined> {
    if (state.length === 0) return undefined;
    const folder = path.resolve(modelDirectory, INITIAL_STATE_FOLDER);
    return new ImplicitState(
      await Promise.all(state.map((entry) => initialTensor(entry, config.maxBatchSize > 0, folder))),
      state.map(({ outputName }) => outputName),
    );
  }

  /** What the model must produce when the client wants `outputs`. */
  withOutputs(outputs: readonly string[]): readonly string[] {
    return [...outputs, ...this.#outputNames.filter((name) => !outputs.includes(name))];
  }

  /** Copies, because the state outlives the response's lease. What the response lacks stays as it was. */
  updated(current: readonly Tensor[], response: InferResponse): readonly Tensor[] {
    return current.map((input, index) => {
      const output = response.outputs.find(({ name }) => name === this.#outputNames[index]);
      if (!output) return input;
      return { name: input.name, datatype: output.datatype, shape: output.shape, data: copyOf(output.data) };
    });
  }

  stripped(response: InferResponse, wanted: readonly string[]): InferResponse {
    const isVisible = ({ name }: Tensor): boolean =>
      wanted.includes(name) || !this.#outputNames.includes(name);
    return { ...response, outputs: response.outputs.filter(isVisible) };
  }
}

async function initialTensor(
  state: ModelSequenceBatching_State,
  batches: boolean,
  folder: string,
): Promise<Tensor> {
  const name = state.inputName;
  const datatype = datatypeOf(state.dataType);
  const [initial] = state.initialState;
  const dims = (initial ?? state).dims.map((size) => (size < 0n ? 1 : Number(size)));
  const shape = batches ? [1, ...dims] : dims;
  if (initial?.stateData.case !== "dataFile") return zeros(name, datatype, shape);

  const fileName = initial.stateData.value;
  const refuse = (reason: string): StatusError =>
    invalid(`the initial_state of '${name}' is in '${INITIAL_STATE_FOLDER}/${fileName}', which ${reason}.`);
  const data = await readFile(path.join(folder, fileName)).catch((cause: unknown) => {
    throw refuse(`cannot be read (${messageOf(cause)}). Add the file, or use zero_data`);
  });

  const count = elementCount(shape);
  if (datatype === "BYTES") {
    if (countStrings(data) === count) return { name, datatype, shape, data };
    throw refuse(`must hold ${count} strings, each after its length as 4 little-endian bytes`);
  }
  const bytes = count * ELEMENT_BYTES[datatype];
  if (data.length < bytes) throw refuse(`has ${data.length} bytes, but its dims and data_type need ${bytes}`);
  return { name, datatype, shape, data: data.subarray(0, bytes) };
}
