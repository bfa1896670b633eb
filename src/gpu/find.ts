import { existsSync } from "node:fs";
import { onAbort } from "../base/abort.ts";
import { US_PER_SECOND, within } from "../base/clock.ts";
import { messageOf, quote } from "../base/status.ts";
import { CUDA_LIBRARY } from "./cuda.ts";
import { loadKoffi } from "./native.ts";
import { Probe, type ProbeParts } from "./probe.ts";
import type { Gpu } from "./questions.ts";

/** A driver that is not kept loaded takes about a second for each GPU. */
const TIMEOUT_SECS = 20;

/** Logs what it finds, or why the search failed. A machine with no NVIDIA driver gets no word. */
export async function findGpus(parts: ProbeParts, abort: AbortSignal | undefined): Promise<Gpu[]> {
  const { clock, log } = parts;
  try {
    if (!hasDriver()) return [];
    await using probe = new Probe(parts);
    using _listening = abort && onAbort(abort, () => void probe[Symbol.asyncDispose]());
    const finding = probe.ask("find");
    if (!(await within(clock, TIMEOUT_SECS * US_PER_SECOND, finding)))
      throw new Error(`the driver did not answer within ${TIMEOUT_SECS} s`);
    const { gpus, cudaVersion } = await finding;
    for (const { id, name, busId, totalBytes } of gpus) {
      const mebibytes = Math.round(totalBytes / 2 ** 20);
      log.info(
        `found GPU ${id}: ${name}, ${mebibytes} MiB, at ${busId}, with a driver for CUDA ${cudaVersion}`,
      );
    }
    if (gpus.length === 0) {
      const selection = process.env.CUDA_VISIBLE_DEVICES;
      const hint = selection === undefined ? "" : `, with CUDA_VISIBLE_DEVICES set to ${quote(selection)}`;
      log.info(`NVIDIA's driver shows no GPU${hint}`);
    }
    return gpus;
  } catch (error) {
    if (abort?.aborted) return [];
    log.warn(
      `the search for GPUs failed, so the server has none: ${messageOf(error)}. Check that nvidia-smi works ` +
        "here, and in a container that NVIDIA_DRIVER_CAPABILITIES has 'compute'.",
    );
    return [];
  }
}

/** Throws if the kernel has the driver, but its library cannot be loaded. */
function hasDriver(): boolean {
  if (process.platform !== "linux") return false;
  try {
    loadKoffi().load(CUDA_LIBRARY).unload();
    return true;
  } catch (error) {
    if (existsSync("/dev/nvidiactl")) throw error;
    return false;
  }
}
