/**
 * ONNX Runtime's C interface, whose table of functions only ever grows at its end.
 *
 * The binding in onnxruntime-node is not used. It lacks BF16, cuts strings at NUL, ignores an input that
 * overrides an initializer, takes no provider options, and leaves each output to the garbage collector.
 */
import { createRequire } from "node:module";
import { StatusError, unavailable } from "../../../base/status.ts";

const koffi: typeof import("koffi") = createRequire(import.meta.url)("koffi");

export type Pointer = bigint;
type Argument = Pointer | number | string | ArrayBufferView | readonly string[] | null;
interface Native {
  (...args: Argument[]): unknown;
  /** Runs on a thread of Node.js's pool. */
  async(...args: [...Argument[], (error: Error | null, result: unknown) => void]): void;
}

/** The oldest version that has every function below. */
const API_VERSION = 24;
const POINTER_BYTES = 8;
/** As much as a main thread has: loading a graph recurses. */
const STACK_BYTES = 8 * 1024 * 1024;

const P = "void *";
const SIZE = "size_t";
const TEXT = "const char *";
const TEXTS = "const char **";

/** Each function's index in the table, and its parameters. All return a status. */
const CALLS = {
  CreateEnv: [3, "int", TEXT, P],
  CreateSession: [7, P, TEXT, P, P],
  CreateSessionFromArray: [8, P, P, SIZE, P, P],
  Run: [9, P, P, P, P, SIZE, P, SIZE, P],
  CreateSessionOptions: [10, P],
  SetSessionExecutionMode: [13, P, "int"],
  DisableMemPattern: [17, P],
  DisableCpuMemArena: [19, P],
  SetSessionLogId: [20, P, TEXT],
  SetSessionGraphOptimizationLevel: [23, P, "int"],
  SetIntraOpNumThreads: [24, P, "int"],
  SetInterOpNumThreads: [25, P, "int"],
  SessionGetOutputCount: [31, P, P],
  SessionGetOutputTypeInfo: [34, P, SIZE, P],
  CreateRunOptions: [39, P],
  RunOptionsSetRunLogSeverityLevel: [41, P, "int"],
  RunOptionsSetTerminate: [46, P],
  CreateTensorAsOrtValue: [48, P, P, SIZE, "int", P],
  CreateTensorWithDataAsOrtValue: [49, P, P, SIZE, P, SIZE, "int", P],
  GetTensorMutableData: [51, P, P],
  GetStringTensorDataLength: [53, P, P],
  GetStringTensorContent: [54, P, P, SIZE, P, SIZE],
  CastTypeInfoToTensorInfo: [55, P, P],
  GetTensorElementType: [60, P, P],
  GetDimensionsCount: [61, P, P],
  GetDimensions: [62, P, P, SIZE],
  CreateCpuMemoryInfo: [69, "int", "int", P],
  GetAllocatorWithDefaultOptions: [78, P],
  AddSessionConfigEntry: [130, P, TEXT, TEXT],
  CreateAllocator: [131, P, P, P],
  AddRunConfigEntry: [165, P, TEXT, TEXT],
  SessionOptionsAppendExecutionProvider_TensorRT_V2: [170, P, P],
  CreateTensorRTProviderOptions: [171, P],
  UpdateTensorRTProviderOptions: [172, P, TEXTS, TEXTS, SIZE],
  HasValue: [192, P, P],
  SessionOptionsAppendExecutionProvider_CUDA_V2: [204, P, P],
  CreateCUDAProviderOptions: [205, P],
  UpdateCUDAProviderOptions: [206, P, TEXTS, TEXTS, SIZE],
  RegisterCustomOpsLibrary_V2: [228, P, TEXT],
  GetResizedStringTensorElementBuffer: [252, P, SIZE, SIZE, P],
  RunAsync: [260, P, P, P, P, SIZE, P, SIZE, P, P, P],
  GetTensorElementTypeAndShapeDataReference: [414, P, P, P, P],
} as const;

/** The index of `ReleaseX` for each kind of object. */
const RELEASES = {
  Env: 92,
  Status: 93,
  MemoryInfo: 94,
  Value: 96,
  RunOptions: 97,
  TypeInfo: 98,
  SessionOptions: 100,
  Allocator: 132,
  TensorRTProviderOptions: 174,
  CUDAProviderOptions: 208,
} as const;

const GET_ERROR_MESSAGE = 2;
const RELEASE_SESSION = 95;
const HAS_SHAPE = 390;
/** A configuration that is wider than its graph lets such a request through. */
const WRONG_SHAPE = /^(Got invalid dimensions|Invalid rank) for input/;

/** Must come before any library is loaded. */
export function configureCalls(): void {
  koffi.config({
    ...koffi.config(),
    sync_stack_size: STACK_BYTES,
    async_stack_size: STACK_BYTES,
    resident_async_pools: 4,
    max_async_calls: 4096,
  });
}

export class Api {
  readonly version: string;
  /** Each throws a StatusError with ONNX Runtime's message. */
  readonly call: Record<keyof typeof CALLS, (...args: Argument[]) => void>;
  readonly release: Record<keyof typeof RELEASES, (object: Pointer) => void>;
  readonly copy: (to: Pointer | ArrayBufferView, from: Pointer | Buffer, bytes: number) => void;
  /** Tells a scalar from a tensor of unknown rank. */
  readonly hasShape: Native;
  /** The library is unloaded once nothing refers to this. */
  readonly library: ReturnType<typeof koffi.load>;
  readonly #natives: Record<keyof typeof CALLS, Native>;
  readonly #messageOf: Native;
  readonly #releaseSession: Native;
  /** What `RunAsync` calls at the end of a run. */
  readonly #runEnded: Pointer;
  /** By session, whoever waits for that. */
  readonly #running = new Map<Pointer, (status: unknown) => void>();
  readonly #result = new BigUint64Array(1);

  constructor(path: string) {
    this.library = koffi.load(path);
    const base: Pointer = this.library.func("void *OrtGetApiBase()")();
    const table = entry(base, 0, P, ["uint32_t"])(API_VERSION) as Pointer | null;
    this.version = entry(base, 1, TEXT, [])() as string;
    if (!table)
      throw unavailable(`ONNX Runtime ${this.version} is too old. Run 'npm install' in Despina's folder.`);

    this.#messageOf = entry(table, GET_ERROR_MESSAGE, TEXT, [P]);
    this.hasShape = entry(table, HAS_SHAPE, "bool", [P]);
    this.#natives = mapValues(CALLS, ([index, ...parameters]) => entry(table, index, P, parameters));
    this.release = mapValues(RELEASES, (index) => entry(table, index, "void", [P]));
    this.call = mapValues(
      this.#natives,
      (native) =>
        (...args) =>
          this.#check(native(...args)),
    );
    this.#releaseSession = entry(table, RELEASE_SESSION, "void", [P]);
    this.#runEnded = koffi.register(
      (session: Pointer, _outputs: unknown, _count: unknown, status: unknown) => {
        this.#running.get(session)?.(status);
        this.#running.delete(session);
      },
      koffi.pointer(koffi.proto("void", [P, P, SIZE, P])),
    );
    this.copy = koffi.load(null).func("memcpy", "void", [P, P, SIZE]);
  }

  /** Calls a function whose last parameter receives a pointer or a number. */
  get(name: keyof typeof CALLS, ...args: Argument[]): bigint {
    this.#result[0] = 0n;
    args.push(this.#result);
    this.#check(this.#natives[name](...args));
    return this.#result[0] as bigint;
  }

  /** As `call`, on another thread. */
  async callOnThread(name: keyof typeof CALLS, ...args: Argument[]): Promise<void> {
    this.#check(await onThread(this.#natives[name], args));
  }

  /** As `Run`, on a thread of the session's own pool. A session takes one such run at a time. */
  async runOnPool(session: Pointer, ...args: Argument[]): Promise<void> {
    this.call.RunAsync(session, ...args, this.#runEnded, session);
    this.#check(await new Promise((resolve) => this.#running.set(session, resolve)));
  }

  /** On another thread: it waits for the session's own, and one of those may be waiting for this one. */
  async releaseSession(session: Pointer): Promise<void> {
    await onThread(this.#releaseSession, [session]);
  }

  /** The buffer must not be a small one of V8's heap, where it could move. */
  addressOf(buffer: Buffer): Pointer {
    return koffi.address(buffer);
  }

  /** Not a copy: it must not be touched once the memory has been released. */
  view(address: Pointer, bytes: number): Buffer {
    return Buffer.from(koffi.view(address, bytes));
  }

  #check(status: unknown): void {
    if (!status) return;
    const message = this.#messageOf(status as Pointer) as string;
    this.release.Status(status as Pointer);
    const code = WRONG_SHAPE.test(message) ? "INVALID_ARG" : "INTERNAL";
    throw new StatusError(code, `onnx runtime error: ${message.trim()}`);
  }
}

function onThread(native: Native, args: Argument[]): Promise<unknown> {
  return new Promise((resolve, reject) =>
    native.async(...args, (error, result) => {
      args.length = 0; // Until here, this keeps their memory from the garbage collector.
      if (error) reject(error);
      else resolve(result);
    }),
  );
}

function entry(table: Pointer, index: number, result: string, parameters: string[]): Native {
  return koffi.decode(koffi.decode(table, index * POINTER_BYTES, P), koffi.proto(result, parameters));
}

function mapValues<Key extends string, From, To>(
  record: Readonly<Record<Key, From>>,
  convert: (value: From) => To,
): Record<Key, To> {
  const pairs = Object.entries<From>(record).map(([key, value]) => [key, convert(value)]);
  return Object.fromEntries(pairs);
}
