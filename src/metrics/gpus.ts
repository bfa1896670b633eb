import { type Family, type Page, showLabels } from "./page.ts";

/** What a GPU does not report is undefined. */
export interface GpuReading {
  readonly uuid: string;
  readonly utilization: number | undefined;
  readonly totalBytes: number | undefined;
  readonly usedBytes: number | undefined;
  readonly watts: number | undefined;
  readonly limitWatts: number | undefined;
  readonly joules: number | undefined;
}

type Measure = Exclude<keyof GpuReading, "uuid">;

/** Triton's names. They are not reserved: a model that exports one itself keeps it. */
export const GPU_FAMILIES: Readonly<Record<Measure, Family>> = {
  utilization: { name: "nv_gpu_utilization", kind: "gauge", help: "Busy share of the GPU's time, 0 to 1" },
  totalBytes: { name: "nv_gpu_memory_total_bytes", kind: "gauge", help: "Memory of the GPU" },
  usedBytes: { name: "nv_gpu_memory_used_bytes", kind: "gauge", help: "Memory of the GPU that is in use" },
  watts: { name: "nv_gpu_power_usage", kind: "gauge", help: "Watts that the GPU draws" },
  limitWatts: { name: "nv_gpu_power_limit", kind: "gauge", help: "Watts that the GPU may draw" },
  joules: { name: "nv_energy_consumption", kind: "counter", help: "Joules since the server started" },
};

export function addGpus(
  page: Page,
  readings: readonly GpuReading[],
  isTaken: (name: string) => boolean,
): void {
  for (const [measure, family] of Object.entries(GPU_FAMILIES)) {
    for (const reading of isTaken(family.name) ? [] : readings) {
      const value = reading[measure as Measure];
      if (value !== undefined) page.add(family, showLabels([["gpu_uuid", reading.uuid]]), value);
    }
  }
}
