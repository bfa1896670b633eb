import { invalid, quote, type StatusError } from "../base/status.ts";
import { inputSpecs, outputSpecs, type TensorSpec } from "../config/tensor-specs.ts";
import type { InferRequest, InferResponse } from "../contract/inference.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { ELEMENT_BYTES } from "../tensor/datatype.ts";
import { countStrings } from "../tensor/strings.ts";
import { elementCount, type Shape, showShape, type Tensor } from "../tensor/tensor.ts";

/** A model's inputs and outputs: checks requests against them, and converts between `dims` and `reshape`. */
export class Signature {
  readonly inputs: ReadonlyMap<string, TensorSpec>;
  readonly outputs: ReadonlyMap<string, TensorSpec>;
  readonly outputNames: readonly string[];
  readonly #model: string;
  readonly #maxBatchSize: number;
  readonly #requiredCount: number;
  readonly #reshapesInputs: boolean;
  readonly #reshapesOutputs: boolean;

  constructor(config: ModelConfig) {
    const inputs = inputSpecs(config);
    const outputs = outputSpecs(config);
    this.inputs = new Map(inputs.map((spec) => [spec.name, spec]));
    this.outputs = new Map(outputs.map((spec) => [spec.name, spec]));
    this.outputNames = outputs.map(({ name }) => name);
    this.#model = `model ${quote(config.name)}`;
    this.#maxBatchSize = config.maxBatchSize;
    this.#requiredCount = inputs.filter((spec) => !spec.optional).length;
    this.#reshapesInputs = inputs.some((spec) => spec.reshape);
    this.#reshapesOutputs = outputs.some((spec) => spec.reshape);
  }

  /** The request as the model sees it. Throws if it does not fit. */
  admit(request: InferRequest): InferRequest {
    this.#checkInputs(request.inputs);
    for (const name of request.outputs) this.output(name);
    return {
      id: request.id,
      inputs: this.#reshapesInputs ? request.inputs.map((input) => this.asModelSees(input)) : request.inputs,
      outputs: request.outputs.length === 0 ? this.outputNames : distinct(request.outputs),
      parameters: request.parameters,
      priority: request.priority,
      timeoutUs: request.timeoutUs,
      sequenceId: request.sequenceId,
      flags: request.flags,
    };
  }

  /** Of an admitted request. One with no rows still takes a place in its batch. */
  batchSizeOf({ inputs }: InferRequest): number {
    return this.#maxBatchSize > 0 ? inputs[0]?.shape[0] || 1 : 1;
  }

  /** Throws if the model has none of that name. */
  output(name: string): TensorSpec {
    const spec = this.outputs.get(name);
    if (spec) return spec;
    throw invalid(
      `unexpected inference output ${quote(name)} for ${this.#model}. It has ${names(this.outputs)}.`,
    );
  }

  asModelSees(input: Tensor): Tensor {
    const spec = this.inputs.get(input.name);
    return spec?.reshape ? this.#reshaped(input, spec.dims, spec.reshape) : input;
  }

  /** The response as its client sees it. */
  present(response: InferResponse, wanted: readonly string[]): InferResponse {
    const isWanted = ({ name }: Tensor): boolean => wanted.includes(name);
    if (!this.#reshapesOutputs && response.outputs.every(isWanted)) return response;
    const outputs = response.outputs.filter(isWanted).map((output) => {
      const { dims, reshape } = this.output(output.name);
      return reshape ? this.#reshaped(output, reshape, dims) : output;
    });
    return { ...response, outputs };
  }

  /** Variable dimensions pair up in order. A tensor that is not of the declared shape stays as it is. */
  #reshaped(tensor: Tensor, from: Shape, to: Shape): Tensor {
    const batch = tensor.shape.slice(0, this.#maxBatchSize > 0 ? 1 : 0);
    const variable = tensor.shape.slice(batch.length).filter((_, axis) => from[axis] === -1);
    const shape = [...batch, ...to.map((size) => (size === -1 ? (variable.shift() ?? 1) : size))];
    return elementCount(shape) === elementCount(tensor.shape) ? { ...tensor, shape } : tensor;
  }

  #checkInputs(inputs: readonly Tensor[]): void {
    if (inputs.length < this.#requiredCount) throw this.#missing(inputs);
    let required = 0;
    for (let index = 0; index < inputs.length; index++) {
      const input = inputs[index] as Tensor;
      const spec = this.inputs.get(input.name);
      if (!spec) {
        throw invalid(
          `unexpected inference input ${quote(input.name)} for ${this.#model}. It takes ${names(this.inputs)}.`,
        );
      }
      for (let earlier = 0; earlier < index; earlier++) {
        if (inputs[earlier]?.name === input.name)
          throw invalid(`input ${quote(input.name)} already exists in request`);
      }
      if (!spec.optional) required += 1;
      this.#checkForm(input, spec);
      if (this.#maxBatchSize > 0) this.#checkRows(input, inputs[0] as Tensor);
      this.#checkData(input);
    }
    if (required < this.#requiredCount) throw this.#missing(inputs);
  }

  #checkForm({ name, datatype, shape }: Tensor, spec: TensorSpec): void {
    if (datatype !== spec.datatype) {
      throw invalid(
        `inference input ${quote(name)} data-type is '${datatype}', but ${this.#model} expects '${spec.datatype}'`,
      );
    }
    if (fits(shape, spec.shape)) return;
    const hint =
      this.#maxBatchSize > 0
        ? ". The first dimension is the batch size, because max_batch_size is above 0"
        : "";
    throw invalid(
      `unexpected shape for input ${quote(name)} for ${this.#model}. Expected ${showShape(spec.shape)}, ` +
        `got ${showShape(shape.slice(0, 64))}${hint}.`,
    );
  }

  #checkRows({ name, shape }: Tensor, first: Tensor): void {
    const rows = shape[0] as number;
    if (rows !== first.shape[0]) {
      throw invalid(`input ${quote(name)} batch size does not match other inputs for ${this.#model}`);
    }
    if (rows > this.#maxBatchSize) {
      throw invalid(
        `inference request batch-size must be <= ${this.#maxBatchSize} for ${this.#model}, but it is ${rows}. ` +
          "Send fewer rows, or raise max_batch_size.",
      );
    }
  }

  #checkData({ name, datatype, shape, data }: Tensor): void {
    const count = elementCount(shape);
    if (datatype !== "BYTES") {
      if (data.length === count * ELEMENT_BYTES[datatype]) return;
      throw invalid(
        `input byte size mismatch for input ${quote(name)} for ${this.#model}. ` +
          `Expected ${count * ELEMENT_BYTES[datatype]}, got ${data.length}`,
      );
    }
    const strings = countStrings(data);
    if (strings === count) return;
    throw invalid(
      `expected ${count} string elements for inference input ${quote(name)} for ${this.#model}, ` +
        (strings === undefined ? "but the last is cut short" : `got ${strings}`),
    );
  }

  #missing(inputs: readonly Tensor[]): StatusError {
    const missing = [...this.inputs.values()].filter(
      (spec) => !spec.optional && !inputs.some(({ name }) => name === spec.name),
    );
    const { size } = this.inputs;
    const expected =
      this.#requiredCount === size
        ? `${size} inputs`
        : `number of inputs between ${this.#requiredCount} and ${size}`;
    return invalid(
      `expected ${expected} but got ${inputs.length} inputs for ${this.#model}. ` +
        `Got input(s) ${list(inputs)}, but missing required input(s) ${list(missing)}. ` +
        "Please provide all required input(s).",
    );
  }
}

/** -1 in the pattern stands for any size. */
export function fits(shape: Shape, pattern: Shape): boolean {
  if (shape.length !== pattern.length) return false;
  for (let axis = 0; axis < shape.length; axis++) {
    const size = shape[axis] as number;
    if (pattern[axis] === -1 ? size < 0 || !Number.isSafeInteger(size) : size !== pattern[axis]) return false;
  }
  return true;
}

function distinct(names: readonly string[]): readonly string[] {
  return names.length === 1 ? names : [...new Set(names)];
}

function list(named: readonly { readonly name: string }[]): string {
  return `[${named.map(({ name }) => quote(name)).join(",")}]`;
}

function names(specs: ReadonlyMap<string, TensorSpec>): string {
  return [...specs.keys()].map(quote).join(", ") || "none";
}
