import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { promisify } from "node:util";

/** NVIDIA's driver on Linux, and under Windows' Linux subsystem. */
const DRIVER_FILES = ["/dev/nvidiactl", "/dev/dxg"];
/** A driver that is not kept loaded takes about a second for each GPU. */
const QUERY_TIMEOUT_MS = 20_000;

/** The ids under which CUDA will show the GPUs to a worker. */
export async function findGpus(): Promise<number[]> {
  if (!DRIVER_FILES.some((file) => existsSync(file))) return [];
  const listing = await promisify(execFile)("nvidia-smi", ["--list-gpus"], {
    timeout: QUERY_TIMEOUT_MS,
    killSignal: "SIGKILL",
  }).catch(() => undefined);
  return visibleGpus(listing?.stdout ?? "", process.env.CUDA_VISIBLE_DEVICES);
}

/** CUDA numbers the devices of the selection from 0, and stops at the first entry that names none. */
export function visibleGpus(listing: string, selection: string | undefined): number[] {
  const uuids = Array.from(listing.matchAll(/\(UUID: ([^)]+)\)/g), (match) => match[1] as string);
  const gpus = uuids.filter((uuid) => uuid.startsWith("GPU-"));
  if (selection === undefined) return [...gpus.keys()];

  const chosen: string[] = [];
  for (const entry of selection.split(",").map((text) => text.trim())) {
    const named = uuids.filter((uuid) =>
      /^\d+$/.test(entry) ? uuid === gpus[Number(entry)] : entry !== "" && uuid.startsWith(entry),
    );
    const [uuid] = named;
    if (uuid === undefined || named.length > 1) break;
    if (chosen.includes(uuid)) return [];
    chosen.push(uuid);
  }
  return [...chosen.keys()];
}
