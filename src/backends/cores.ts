import { readFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { dirname, join } from "node:path";

/** The cores that this process may keep busy. Node.js 20 does not know of a container's CPU quota. */
export async function usableCores(root: string = "/"): Promise<number> {
  const read = (...path: string[]): Promise<string> => readFile(join(root, ...path), "utf8").catch(() => "");
  let cores = availableParallelism();
  for (const line of (await read("proc/self/cgroup")).split("\n")) {
    const [, controllers, group] = /^\d+:([^:]*):(\/.*)$/.exec(line) ?? [];
    if (group === undefined || (controllers !== "" && !controllers?.split(",").includes("cpu"))) continue;
    // A quota on any parent holds too, and a container sees its own group as the root.
    for (const folder of withParents(group)) {
      const [quota, period] =
        controllers === ""
          ? (await read("sys/fs/cgroup", folder, "cpu.max")).split(" ")
          : await Promise.all(
              ["quota", "period"].map((part) => read("sys/fs/cgroup/cpu", folder, `cpu.cfs_${part}_us`)),
            );
      const share = Number(quota) / Number(period);
      if (share > 0) cores = Math.min(cores, Math.ceil(share));
    }
  }
  return cores;
}

function withParents(folder: string): string[] {
  return folder === dirname(folder) ? [folder] : [folder, ...withParents(dirname(folder))];
}
