import type { Inference, Parameters, Sequence } from "./inference.ts";
import type { Datatype, Tensor, TensorOf } from "./tensor.ts";

export interface OutputSpec {
  readonly datatype: Datatype;
  /** Without the batch dimension. -1 is any size. */
  readonly dims: readonly number[];
}

export interface InputSpec extends OutputSpec {
  readonly optional?: boolean;
}

export type InputSpecs = Readonly<Record<string, InputSpec>>;
export type OutputSpecs = Readonly<Record<string, OutputSpec>>;

type InputsOf<Specs extends InputSpecs> = {
  readonly [Name in keyof Specs]:
    | Tensor<Specs[Name]["datatype"]>
    | (Specs[Name] extends { readonly optional: true } ? undefined : never);
};

/** An output may leave its shape out if its `dims` have at most one -1. */
type OutputsOf<Specs extends OutputSpecs> = {
  readonly [Name in keyof Specs]: TensorOf<Specs[Name]["datatype"]>;
};

export type Labels = Readonly<Record<string, string>>;

/** Metrics on the server's metrics page. Instances share their values, and the last one takes them away. */
export interface Metrics {
  counter(name: string, description: string): { increment(amount?: number, labels?: Labels): void };
  gauge(
    name: string,
    description: string,
  ): { increment(amount?: number, labels?: Labels): void; set(value: number, labels?: Labels): void };
  /** `buckets` are upper edges, in ascending order. */
  histogram(
    name: string,
    description: string,
    buckets: readonly number[],
  ): { observe(value: number, labels?: Labels): void };
}

/** The server's log. The arguments are those of `console.log`. */
export type ModelLog = Readonly<Record<"error" | "warn" | "info" | "verbose", (...parts: unknown[]) => void>>;

export interface ModelContext {
  readonly name: string;
  readonly version: number;
  /** The version's folder, which holds the model's files. */
  readonly directory: string;
  readonly instance: {
    readonly name: string;
    readonly kind: "CPU" | "GPU" | "MODEL";
    readonly deviceId: number;
  };
  /** The `parameters` of config.pbtxt. */
  readonly parameters: Readonly<Record<string, string>>;
  readonly log: ModelLog;
  readonly metrics: Metrics;
}

export interface ModelRequest<Inputs, State> {
  readonly inputs: Inputs;
  /** What `initialize` returned. */
  readonly state: State;
  readonly id: string;
  readonly parameters: Readonly<Parameters>;
  readonly sequence: Required<Sequence> | undefined;
  /** The names of the outputs that the client wants. Others are dropped. */
  readonly requestedOutputs: readonly string[];
  /** Whatever is set here goes out with each later response. */
  readonly responseParameters: Parameters;
  /** Aborted when the request is cancelled. */
  readonly signal: AbortSignal;
  /** The server's other models. Cancelling the request cancels these calls. */
  readonly models: Inference;
  readonly log: ModelLog;
}

type Awaitable<T> = T | PromiseLike<T>;

interface Ways<Inputs, Outputs, State> {
  /** One request at a time. */
  execute(inputs: Inputs, request: ModelRequest<Inputs, State>): Awaitable<Outputs>;
  /** A whole batch. An `Error` in the result fails its own request only. */
  executeBatch(
    requests: readonly ModelRequest<Inputs, State>[],
    state: State,
  ): Awaitable<readonly (Outputs | Error)[]>;
  /** Any number of responses. The streams of an instance overlap. */
  stream(
    inputs: Inputs,
    request: ModelRequest<Inputs, State>,
  ): AsyncIterable<Partial<Outputs>> | Iterable<Partial<Outputs>>;
}

type ExactlyOne<T> = {
  [Chosen in keyof T]: Pick<T, Chosen> & { readonly [Other in Exclude<keyof T, Chosen>]?: undefined };
}[keyof T];

export type ModelDefinition<
  Inputs extends InputSpecs = InputSpecs,
  Outputs extends OutputSpecs = OutputSpecs,
  State = unknown,
> = {
  readonly inputs: Inputs;
  readonly outputs: Outputs;
  /** Above 0, every tensor has a batch dimension in front. Above 1, waiting requests are batched. */
  readonly maxBatchSize?: number;
  /** How many calls of `execute` may wait at once in an instance. By default 1: the next starts when it has ended. */
  readonly concurrency?: number;
  /** Once for each instance. Write it above the functions that use its result, so that they get its type. */
  initialize?(context: ModelContext): Awaitable<State>;
  isReady?(state: NoInfer<State>): Awaitable<boolean>;
  /** Once for each instance that was initialized, after its last request. */
  finalize?(state: NoInfer<State>): unknown;
} & ExactlyOne<Ways<InputsOf<NoInfer<Inputs>>, OutputsOf<NoInfer<Outputs>>, NoInfer<State>>>;

/** Types a model from its inputs and outputs. Make the result the default export of model.ts. */
export function defineModel<
  const Inputs extends InputSpecs,
  const Outputs extends OutputSpecs,
  State = undefined,
>(definition: ModelDefinition<Inputs, Outputs, State>): ModelDefinition<Inputs, Outputs, State> {
  return definition;
}
