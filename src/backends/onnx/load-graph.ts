import { spawn } from "node:child_process";
import { once } from "node:events";
import { stat } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { deserialize } from "node:v8";
import { checkDescriptors } from "../../base/limits.ts";
import { invalid, unavailable } from "../../base/status.ts";
import { nodeCommand } from "../../worker/child/command.ts";
import { type Graph, readGraph } from "./graph.ts";

/** A smaller file holds too few nodes to matter, and a process would double the time of its load. */
const APART_FROM_BYTES = 512 * 1024;
const SPAWN_DESCRIPTORS = 8;

/** For a server. Walking a large graph would take its thread, and grow its heap by some 25 MiB for good. */
export async function loadGraph(path: string, abort: AbortSignal): Promise<Graph> {
  const size = (await stat(path).catch(() => undefined))?.size ?? 0;
  if (size < APART_FROM_BYTES) return readGraph(path, abort);
  const { program, args, env } = nodeCommand(new URL("./graph-main.js", import.meta.url), []);
  checkDescriptors(SPAWN_DESCRIPTORS);
  // Detached, since a Ctrl-C is for the server alone. It ends by itself, having no input to wait for.
  const child = spawn(program, [...args, path], {
    env,
    stdio: ["ignore", "pipe", "inherit"],
    detached: true,
    signal: abort,
    killSignal: "SIGKILL",
  });
  const [[status, signal], output] = await Promise.all([once(child, "close"), buffer(child.stdout)]).catch(
    (error: unknown) => Promise.reject(abort.aborted ? abort.reason : error),
  );
  if (status !== 0) throw unavailable(`the process that read '${path}' ended with ${signal ?? status}`);
  const result: Graph | string = deserialize(output);
  if (typeof result === "string") throw invalid(result);
  return result;
}
