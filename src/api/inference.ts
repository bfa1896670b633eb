import type { Datatype, Tensor, TensorInput } from "./tensor.ts";

/** A whole number travels as an integer. One that is received is a bigint only if a number cannot hold it. */
export type Parameters = Record<string, boolean | number | bigint | string>;

export type OutputTypes = Readonly<Record<string, Datatype>>;

export interface Sequence {
  readonly id: string | number | bigint;
  readonly start?: boolean;
  readonly end?: boolean;
}

export interface InferOptions<Outputs extends OutputTypes = OutputTypes> {
  /** Asks for these outputs only, checks their datatypes, and types the result. */
  readonly outputs?: Outputs;
  /** By default the highest that is ready. */
  readonly version?: number;
  readonly id?: string;
  readonly parameters?: Readonly<Parameters>;
  readonly sequence?: Sequence;
  /** Cancels the request. The call then throws the signal's reason. */
  readonly signal?: AbortSignal;
}

export interface InferResult<Outputs> {
  readonly outputs: Outputs;
  readonly parameters: Parameters;
}

export type Tensors<Outputs extends OutputTypes> = {
  readonly [Name in keyof Outputs]: Tensor<Outputs[Name]>;
};

export type Inputs = Readonly<Record<string, TensorInput | undefined>>;

/** Runs models by name. A failure is thrown as a `StatusError`. */
export interface Inference {
  infer<const Outputs extends OutputTypes = OutputTypes>(
    model: string,
    inputs: Inputs,
    options?: InferOptions<Outputs>,
  ): Promise<InferResult<Tensors<Outputs>>>;

  /**
   * Sends the request when the iteration begins. A slow reader slows the model, and leaving the loop
   * cancels the request. Each response may hold only some of the outputs.
   */
  stream<const Outputs extends OutputTypes = OutputTypes>(
    model: string,
    inputs: Inputs,
    options?: InferOptions<Outputs>,
  ): AsyncIterable<InferResult<Partial<Tensors<Outputs>>>>;
}
