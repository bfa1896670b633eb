import { messageOf } from "../base/status.ts";
import type { GpuReading } from "../metrics/gpus.ts";
import { Cuda, CudaError, NO_DEVICE } from "./cuda.ts";
import { textFrom } from "./native.ts";
import { Nvml } from "./nvml.ts";

export interface Gpu {
  /** As CUDA numbers it for a worker. */
  readonly id: number;
  readonly name: string;
  readonly busId: string;
  readonly totalBytes: number;
}

let nvml: Nvml | undefined;

/** What the server can ask the probe. They run in its process. */
export const QUESTIONS = {
  /** CUDA itself applies CUDA_VISIBLE_DEVICES, so these are the GPUs that a worker will see. */
  find(): { gpus: Gpu[]; cudaVersion: string } {
    const cuda = Cuda.load();
    const version = Number(cuda.get("cuDriverGetVersion"));
    const cudaVersion = `${Math.floor(version / 1000)}.${(version % 1000) / 10}`;
    try {
      cuda.call("cuInit", 0);
    } catch (error) {
      if (error instanceof CudaError && error.code === NO_DEVICE) return { gpus: [], cudaVersion };
      throw error;
    }
    const gpus = Array.from({ length: Number(cuda.get("cuDeviceGetCount")) }, (_, id) => {
      const device = cuda.get("cuDeviceGet", id);
      return {
        id,
        name: textFrom((text, bytes) => cuda.call("cuDeviceGetName", text, bytes, device)),
        busId: textFrom((text, bytes) => cuda.call("cuDeviceGetPCIBusId", text, bytes, device)),
        totalBytes: Number(cuda.get("cuDeviceTotalMem_v2", device)),
      };
    });
    return { gpus, cudaVersion };
  },

  /** One GPU that is lost must not hide the others. */
  read(busIds: readonly string[]): { readings: GpuReading[]; failures: string[] } {
    nvml ??= new Nvml();
    const answer = { readings: [] as GpuReading[], failures: [] as string[] };
    for (const busId of busIds) {
      try {
        answer.readings.push(nvml.read(busId));
      } catch (error) {
        answer.failures.push(`the GPU at ${busId}: ${messageOf(error)}`);
      }
    }
    return answer;
  },
};

export type Questions = typeof QUESTIONS;
