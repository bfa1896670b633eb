import type { GpuReading } from "../metrics/gpus.ts";
import { loadKoffi, type NativeFunction, textFrom } from "./native.ts";

const P = "void *";

/** The parameters of the functions that we use. Each returns an error's code, or 0. */
const FUNCTIONS = {
  nvmlInit_v2: [],
  nvmlDeviceGetHandleByPciBusId_v2: ["const char *", P],
  nvmlDeviceGetUUID: [P, P, "unsigned int"],
  nvmlDeviceGetUtilizationRates: [P, P],
  nvmlDeviceGetMemoryInfo: [P, P],
  nvmlDeviceGetPowerUsage: [P, P],
  nvmlDeviceGetEnforcedPowerLimit: [P, P],
  nvmlDeviceGetTotalEnergyConsumption: [P, P],
};
type FunctionName = keyof typeof FUNCTIONS;

/** NVIDIA's management library, which measures GPUs. */
export class Nvml {
  readonly #functions = new Map<string, NativeFunction>();
  readonly #describe: NativeFunction;

  /** Throws if the library is missing or cannot reach the driver. */
  constructor() {
    const library = loadKoffi().load("libnvidia-ml.so.1");
    for (const [name, parameters] of Object.entries(FUNCTIONS))
      this.#functions.set(name, library.func(name, "int", parameters));
    this.#describe = library.func("const char *nvmlErrorString(int)");
    this.#call("nvmlInit_v2");
  }

  /** Throws if the GPU cannot be reached. What it does not report, as under MIG, is left out. */
  read(busId: string): GpuReading {
    const handle = new BigUint64Array(1);
    this.#call("nvmlDeviceGetHandleByPciBusId_v2", busId, handle);
    const [device] = handle;
    const field = (name: FunctionName, fields: Uint32Array | BigUint64Array, index: number, unit = 1) =>
      this.#functions.get(name)?.(device, fields) === 0 ? Number(fields[index]) / unit : undefined;
    return {
      uuid: textFrom((text, bytes) => this.#call("nvmlDeviceGetUUID", device, text, bytes)),
      utilization: field("nvmlDeviceGetUtilizationRates", new Uint32Array(2), 0, 100),
      totalBytes: field("nvmlDeviceGetMemoryInfo", new BigUint64Array(3), 0),
      usedBytes: field("nvmlDeviceGetMemoryInfo", new BigUint64Array(3), 2),
      watts: field("nvmlDeviceGetPowerUsage", new Uint32Array(1), 0, 1000),
      limitWatts: field("nvmlDeviceGetEnforcedPowerLimit", new Uint32Array(1), 0, 1000),
      joules: field("nvmlDeviceGetTotalEnergyConsumption", new BigUint64Array(1), 0, 1000),
    };
  }

  #call(name: FunctionName, ...args: unknown[]): void {
    const code = this.#functions.get(name)?.(...args);
    if (code !== 0) throw new Error(`${name} failed: ${this.#describe(code)}`);
  }
}
