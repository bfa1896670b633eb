import { readFile } from "node:fs/promises";

export const VNNI = /\bavx(512)?_vnni\b/;
export const BF16 = /\b(avx512|amx)_bf16\b/;

export async function cpuHas(flag: RegExp): Promise<boolean> {
  return flag.test(await readFile("/proc/cpuinfo", "utf8").catch(() => ""));
}
