import { limitBytes } from "../../base/limits.ts";
import type { Models } from "../../contract/models.ts";
import { nodeCommand } from "../../worker/child/command.ts";
import { type Launch, Worker, type WorkerParts } from "../../worker/worker.ts";
import { RuntimeLog } from "./runtime-log.ts";

export interface WorkerSpec {
  /** For messages: "model 'x'". */
  readonly label: string;
  readonly models: Models;
  /** How many runs and loads can be under way at once. */
  readonly runs: number;
}

const FLAGS = ["--max-semi-space-size=4", "--v8-pool-size=1", "--expose-gc"];

export async function startWorker({ label, models, runs }: WorkerSpec, parts: WorkerParts): Promise<Worker> {
  const command = nodeCommand(new URL("./worker/main.js", import.meta.url), FLAGS);
  // Node.js would spend 40 ms reading certificates that this worker has no use for.
  const { NODE_EXTRA_CA_CERTS: _, ...env } = command.env;
  // glibc reserves 64 MiB of address space for each thread's heap.
  if (limitBytes("address space") < Infinity) env.MALLOC_ARENA_MAX ??= "1";
  const log = new RuntimeLog(`ONNX Runtime in ${label}`, parts.log, parts.clock);
  const launch: Launch = {
    ...command,
    // Unless told otherwise, ONNX Runtime reports each model that it loads to its makers.
    env: { ORT_DISABLE_TELEMETRY: "1", ...env, UV_THREADPOOL_SIZE: String(runs) },
    label,
    models,
    readStderr: (from) => log.follow(from),
  };
  const worker = await Worker.start(launch, parts);
  void worker.ended.then(() => log[Symbol.dispose]());
  return worker;
}
