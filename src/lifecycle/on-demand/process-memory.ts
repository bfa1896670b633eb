import { readdir, readFile } from "node:fs/promises";

/**
 * The memory of a process and its descendants, and 0 once it has ended. A page that n processes share counts
 * for an nth in each, so a sum over workers has it once.
 */
export async function processMemory(pid: number, proc = "/proc"): Promise<number> {
  const read = (file: string): Promise<string> =>
    readFile(`${proc}/${pid}/${file}`, "latin1").catch(() => "");
  // Some sandboxes have no summary of the shares.
  const own =
    /^Pss:\s*(\d+)/m.exec(await read("smaps_rollup")) ?? /^VmRSS:\s*(\d+)/m.exec(await read("status"));
  let bytes = Number(own?.[1] ?? 0) * 1024;
  for (const thread of await readdir(`${proc}/${pid}/task`).catch(() => [])) {
    for (const child of (await read(`task/${thread}/children`)).match(/\d+/g) ?? [])
      bytes += await processMemory(Number(child), proc);
  }
  return bytes;
}
