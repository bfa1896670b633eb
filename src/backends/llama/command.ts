import { nodeCommand } from "../../worker/child/command.ts";
import type { Command } from "../../worker/process-group.ts";

const WORKER = new URL("./worker/main.js", import.meta.url);
const WORKER_FLAGS = ["--max-semi-space-size=4"];
/** Each step reads all the weights, which takes longer through small pages. Only glibc 2.35 and later know it. */
const HUGE_PAGES = "glibc.malloc.hugetlb=1";

export function workerCommand(): Command {
  const command = nodeCommand(WORKER, WORKER_FLAGS);
  // The last value of a tunable counts, so the user's stands.
  const GLIBC_TUNABLES = [HUGE_PAGES, process.env.GLIBC_TUNABLES].filter(Boolean).join(":");
  return { ...command, env: { ...command.env, GLIBC_TUNABLES } };
}
