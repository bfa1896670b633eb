import { loadKoffi, type NativeFunction } from "./native.ts";

export const CUDA_LIBRARY = "libcuda.so.1";
export const NO_DEVICE = 100;

/** After one of these, CUDA fails every call until the process ends. `_cuda.py` has the same list. */
const FATAL_ERRORS: ReadonlySet<number> = new Set([
  214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911,
]);

const [P, INT] = ["void *", "int"];

/** The parameters of the functions that we use. Each returns an error's code, or 0. */
const FUNCTIONS = {
  cuInit: [INT],
  cuGetErrorName: [INT, "_Out_ const char **"],
  cuGetErrorString: [INT, "_Out_ const char **"],
  cuDriverGetVersion: [P],
  cuDeviceGetCount: [P],
  cuDeviceGet: [P, INT],
  cuDeviceGetName: [P, INT, INT],
  cuDeviceGetPCIBusId: [P, INT, INT],
  cuDeviceTotalMem_v2: [P, INT],
  cuDevicePrimaryCtxRetain: [P, INT],
  cuDevicePrimaryCtxRelease_v2: [INT],
  cuCtxPushCurrent_v2: [P],
  cuCtxPopCurrent_v2: [P],
  cuStreamQuery: [P],
};
type FunctionName = keyof typeof FUNCTIONS;

export class CudaError extends Error {
  readonly code: number;

  constructor(code: number, message: string) {
    super(message);
    this.code = code;
  }

  get isFatal(): boolean {
    return FATAL_ERRORS.has(this.code);
  }
}

/** NVIDIA's driver API. The calls throw a CudaError. */
export class Cuda {
  static #loaded: Cuda | undefined;
  readonly #library = loadKoffi().load(CUDA_LIBRARY);
  readonly #functions = new Map<FunctionName, NativeFunction>();

  private constructor() {}

  /** Throws if there is no driver. It stays loaded, because it starts threads that nothing can end. */
  static load(): Cuda {
    Cuda.#loaded ??= new Cuda();
    return Cuda.#loaded;
  }

  call(name: FunctionName, ...args: unknown[]): void {
    this.#check(this.#named(name)(...args));
  }

  /** Calls a function whose first parameter receives a pointer or a number. */
  get(name: FunctionName, ...args: unknown[]): bigint {
    const result = new BigUint64Array(1);
    this.call(name, result, ...args);
    return result[0] as bigint;
  }

  inContext<T>(context: bigint, work: () => T): T {
    this.call("cuCtxPushCurrent_v2", context);
    try {
      return work();
    } finally {
      this.#named("cuCtxPopCurrent_v2")(new BigUint64Array(1));
    }
  }

  /** The error that has broken this process's context on a GPU, if one has. */
  fatalError(deviceId: number): CudaError | undefined {
    try {
      const device = this.get("cuDeviceGet", deviceId);
      const context = this.get("cuDevicePrimaryCtxRetain", device);
      try {
        this.inContext(context, () => this.call("cuStreamQuery", null));
      } finally {
        this.#named("cuDevicePrimaryCtxRelease_v2")(device);
      }
    } catch (error) {
      if (error instanceof CudaError && error.isFatal) return error;
    }
    return undefined;
  }

  /** Bound at its first use, because an old driver lacks some. */
  #named(name: FunctionName): NativeFunction {
    const known = this.#functions.get(name);
    if (known) return known;
    const bound = this.#library.func(name, INT, FUNCTIONS[name]);
    this.#functions.set(name, bound);
    return bound;
  }

  #check(code: number): void {
    if (code === 0) return;
    const [name, text] = [[null], [null]];
    this.#named("cuGetErrorName")(code, name);
    this.#named("cuGetErrorString")(code, text);
    throw new CudaError(code, `${text[0] ?? "unknown error"} (${name[0] ?? "CUDA error"}, ${code})`);
  }
}
