import { execFile } from "node:child_process";
import { realpath, stat } from "node:fs/promises";
import { join } from "node:path";
import { invalid, quote, toStatus, unavailable } from "../../base/status.ts";
import type { ModelSource } from "../../contract/backend.ts";
import { nodeCommand } from "../../worker/child/command.ts";
import type { Compiled } from "./plan.ts";

const COMPILER = new URL("./compiler/main.js", import.meta.url);
const MAX_OUTPUT_BYTES = 256 * 1024 * 1024;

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
export async function compile(entry: string, abort: AbortSignal): Promise<Compiled> {
  const { program, args, env } = nodeCommand(COMPILER, []);
  const options = { env, signal: abort, killSignal: "SIGKILL", maxBuffer: MAX_OUTPUT_BYTES } as const;
  const child = execFile(program, [...args, entry], options);
  const said = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name]?.on("data", (text: string) => {
      said[name] += text;
    });
  }
  child.on("error", (error) => {
    said.stderr += error.message;
  });
  const status = await new Promise((resolve) => child.on("close", resolve));
  if (abort.aborted) throw toStatus(abort.reason);
  if (status !== 0) throw unavailable(`the compiler failed on '${entry}': ${said.stderr.trim() || status}`);
  const compiled = JSON.parse(said.stdout) as Compiled;
  if (compiled.errors.length > 0) throw invalid(compiled.errors.join("\n"));
  return compiled;
}
