import { realpath, stat } from "node:fs/promises";
import { join } from "node:path";
import { invalid, quote, unavailable } from "../../base/status.ts";
import type { ModelSource } from "../../contract/backend.ts";
import { nodeCommand } from "../../worker/child/command.ts";
import type { WorkerParts } from "../../worker/worker.ts";
import { runTool } from "../tool.ts";
import type { Compiled } from "./plan.ts";

const COMPILER = new URL("./compiler/main.js", import.meta.url);

/** The real path, from which Node.js would resolve the file's imports. */
export async function findEntry({ directory, version, config }: ModelSource): Promise<string> {
  const file = join(directory, String(version), config.defaultModelFilename);
  if (!/\.[cm]?[jt]s$/.test(file)) {
    throw invalid(
      `default_model_filename is ${quote(config.defaultModelFilename)}, but the typescript backend runs ` +
        "files that end in .ts, .mts, .js or .mjs.",
    );
  }
  if ((await stat(file).catch(() => undefined))?.isFile()) return realpath(file);
  throw invalid(`the model's file '${file}' is missing. Add it, or set default_model_filename.`);
}

/**
 * Joins the model's own files into one module. A process of its own does that, so that neither the server
 * nor a worker keeps a compiler in memory. It has ended when this settles.
 */
export async function compile(entry: string, parts: WorkerParts, abort: AbortSignal): Promise<Compiled> {
  const command = nodeCommand(COMPILER, []);
  const { text, failure } = await runTool({ ...command, args: [...command.args, entry] }, parts, abort);
  if (failure)
    throw unavailable(`the compiler ${failure} on '${entry}'. The server's standard error may say why.`);
  const compiled = JSON.parse(text) as Compiled;
  if (compiled.errors.length > 0) throw invalid(compiled.errors.join("\n"));
  return compiled;
}
