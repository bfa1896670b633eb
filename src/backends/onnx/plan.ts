/** What the server tells an ONNX worker. It is plain JSON, so that the worker need not load the schema. */

export type Entries = Readonly<Record<string, string>>;

export interface Provider {
  readonly name: "CUDA" | "TensorRT";
  readonly options: Entries;
}

/** Replaces the protobuf field whose content starts at byte `at` of the model's file. */
export interface Edit {
  readonly at: number;
  /** Base64. */
  readonly fields: string;
}

export interface SessionPlan {
  /** ONNX Runtime's shared library. */
  readonly library: string;
  readonly file: string;
  /** Marks ONNX Runtime's messages. */
  readonly logId: string;
  readonly edits: readonly Edit[];
  /** ONNX Runtime's number, not Triton's. */
  readonly optimizationLevel: number;
  readonly parallel: boolean;
  readonly intraOpThreads: number;
  readonly interOpThreads: number;
  /** Whether the instances of a model can run on one session, and still have the threads that were asked for. */
  readonly servesSiblings: boolean;
  /** Whether it must have a process to itself, with one thread for its load and its runs. */
  readonly isIsolated: boolean;
  /** Whether the graph is loaded a second time with no pool, for runs too short to be worth waking one. */
  readonly hasNarrowCopy: boolean;
  readonly memoryArena: boolean;
  readonly memoryPattern: boolean;
  readonly sessionEntries: Entries;
  readonly runEntries: Entries;
  readonly operatorLibraries: readonly string[];
  /** In order of preference. The CPU takes what they leave. */
  readonly providers: readonly Provider[];
}

export type BatchInputKind =
  | "BATCH_ELEMENT_COUNT"
  | "BATCH_ACCUMULATED_ELEMENT_COUNT"
  | "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO"
  | "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE"
  | "BATCH_ITEM_SHAPE"
  | "BATCH_ITEM_SHAPE_FLATTEN";

export interface BatchInputPlan {
  readonly name: string;
  readonly kind: BatchInputKind;
  readonly datatype: "INT32" | "FP32";
  readonly source: string;
}

type Pairs<Value> = readonly (readonly [name: string, value: Value])[];

export interface BatchPlan {
  readonly ragged: readonly string[];
  /** A scalar of the graph travels as one element, in the shape that the configuration gives it. */
  readonly scalarInputs: readonly string[];
  readonly scalarOutputs: Pairs<readonly number[]>;
  readonly batchInputs: readonly BatchInputPlan[];
  /** Outputs that are cut up in the shapes of the input named. */
  readonly scattered: Pairs<string>;
  /** Outputs whose shape depends on the inputs' values. A request for one runs by itself. */
  readonly dataSized: readonly string[];
}

/** An output as ONNX Runtime has inferred it. */
export interface InferredOutput {
  /** 0 if it is no tensor. */
  readonly elementType: number;
  /** Absent if not even the number of dimensions is known. */
  readonly shape?: readonly number[];
}

export interface InstancePlan {
  /** For messages. */
  readonly name: string;
  /** The instances of a worker that have the same key run on one session. */
  readonly sessionKey: string;
  /** Whether the size of the inputs tells how long a run takes. */
  readonly hasFixedCost: boolean;
  /** Whether other models are in the worker too. */
  readonly isShared: boolean;
  readonly session: SessionPlan;
  readonly batch: BatchPlan;
}
