import { closeSync, openSync } from "node:fs";
import { devNull } from "node:os";
import { onAbort } from "../base/abort.ts";
import { type Command, ProcessGroup } from "../worker/process-group.ts";
import type { WorkerParts } from "../worker/worker.ts";

export type ToolParts = Pick<WorkerParts, "clock" | "log" | "reaper">;

export interface Outcome {
  /** What it wrote to the control socket. */
  readonly text: string;
  /** How it ended, unless that was with status 0. */
  readonly failure: string | undefined;
}

const MAX_TEXT_CHARACTERS = 256 * 1024 * 1024;

/**
 * Runs a program that a load needs, such as a compiler, the way a worker is run: a signal to the server's
 * process group does not reach it, and neither its children nor its temporary files outlast it or the server.
 * `notice` gets what it writes to the reply socket. Rejects if it cannot start, or after an abort has ended it.
 */
export async function runTool(
  command: Command,
  parts: ToolParts,
  abort: AbortSignal,
  notice?: (text: string) => void,
): Promise<Outcome> {
  await using scratch = await parts.reaper.scratchFolder();
  const tool = await start({ ...command, env: { ...command.env, TMPDIR: scratch.path } }, parts);
  let text = "";
  tool.control.setEncoding("utf8").on("data", (more: string) => {
    if (text.length > MAX_TEXT_CHARACTERS) tool.kill();
    else text += more;
  });
  tool.reply.setEncoding("utf8").on("data", (more: string) => notice?.(more));
  using _listening = onAbort(abort, () => tool.kill());
  const how = await tool.ended;
  abort.throwIfAborted();
  if (text.length > MAX_TEXT_CHARACTERS) return { text: "", failure: "wrote more than 256 MiB" };
  return { text, failure: how === "exited with status 0" ? undefined : how };
}

async function start(command: Command, { reaper, clock }: ToolParts): Promise<ProcessGroup> {
  const noMemory = openSync(devNull, "r");
  try {
    return await ProcessGroup.start(command, noMemory, reaper, clock);
  } finally {
    closeSync(noMemory);
  }
}
