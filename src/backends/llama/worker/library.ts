import { existsSync } from "node:fs";
import type { Log } from "../../../base/log.ts";
import { unavailable } from "../../../base/status.ts";
import { GPU_UNUSABLE, type InstanceSpec } from "../../../contract/backend.ts";
import { type Api, koffi, loadApi, type Pointer } from "./api.ts";
import { type Build, findBuild, INSTALL_CUDA } from "./builds.ts";

const LOG_DEBUG = 1;
const LOG_ERROR = 4;
const KEPT_ERRORS = 4;
const GPU_DEVICE_TYPES = [1, 2];
/** Exists while NVIDIA's driver is loaded. */
const NVIDIA_DEVICE = "/dev/nvidiactl";

/** llama.cpp, loaded for the life of the process, with its log and its devices. */
export class Library {
  readonly api: Api;
  log: Log | undefined;
  readonly #build: Build = findBuild();
  #errors: string[] = [];

  constructor() {
    const { folder, olderCuda } = this.#build;
    const api = loadApi(this.#build);
    this.api = api;
    const heard = (level: number, text: string): void => {
      if (level === LOG_ERROR) this.#errors = [...this.#errors, text.trim()].slice(-KEPT_ERRORS);
      // Some of its debugging lines come with every step, and each would wake the server.
      if (level !== LOG_DEBUG && text.trim().length > 1) this.log?.verbose(`llama.cpp: ${text.trimEnd()}`);
    };
    api.llama_log_set(koffi.register(heard, "LogCallback *"), null);
    api.ggml_backend_load_all_from_path(folder);
    if (olderCuda && !api.ggml_backend_reg_by_name("CUDA")) api.ggml_backend_load(olderCuda);
    api.llama_backend_init();
    this.#errors = [];
  }

  /** Why the last call failed, in llama.cpp's words. */
  takeErrors(): string {
    const errors = this.#errors.splice(0).map((line) => line.replace(/^\w+: /, "").replace(/\.$/, ""));
    return errors.join("; ") || "llama.cpp gave no reason";
  }

  /** The GPUs that an instance spreads its model over. */
  gpusFor({ kind, deviceId }: InstanceSpec, gpuLayers: number | undefined): Pointer[] {
    if (kind === "CPU" || gpuLayers === 0) return [];
    const { api } = this;
    const devices = Array.from(
      { length: api.ggml_backend_dev_count() },
      (_, at) => api.ggml_backend_dev_get(at) as Pointer,
    );
    const gpus = devices.filter((device) => GPU_DEVICE_TYPES.includes(api.ggml_backend_dev_type(device)));
    const chosen = kind === "GPU" ? gpus.slice(deviceId, deviceId + 1) : gpus;
    if (chosen.length > 0) return chosen;
    const { name } = this.#build;
    const isForGpus = /cuda|vulkan/.test(name);
    const why = isForGpus
      ? `llama.cpp's build '${name}' finds no such device. Check the driver, and that its libraries are installed.`
      : `llama.cpp's CUDA build is not installed. Run '${INSTALL_CUDA}' where Despina is installed.`;
    if (kind === "GPU" || gpuLayers !== undefined) throw unavailable(GPU_UNUSABLE + why);
    if (isForGpus || existsSync(NVIDIA_DEVICE))
      this.log?.warn(`${GPU_UNUSABLE}${why} GGUF models run on the CPU.`);
    return [];
  }

  freeBytesOn(gpu: Pointer): number {
    const [free, total] = [new BigUint64Array(1), new BigUint64Array(1)];
    this.api.ggml_backend_dev_memory(gpu, free, total);
    return Number(free[0]);
  }
}
