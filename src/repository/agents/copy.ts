import { chmod, stat } from "node:fs/promises";
import { join } from "node:path";
import { type Agent, checksumKey, isProgram } from "../../config/agents.ts";
import { copyFiles, pathsIn } from "../copy-files.ts";

const OWNER_WRITES = 0o200;

/**
 * Copies a model's folder with all its versions, since an agent may look at any file. Links are followed, so
 * nothing in the copy leads back to the repository. Returns a path that changed meanwhile, if one did.
 */
export async function copyFolder(
  from: string,
  to: string,
  agents: readonly Agent[],
  abort: AbortSignal,
): Promise<string | undefined> {
  const paths = await pathsIn(from, abort);
  // A list of checksums that `find` has made names byproducts too, such as .DS_Store.
  const named = agents
    .flatMap((agent) => (isProgram(agent) ? [] : Object.keys(agent.parameters)))
    .map((key) => checksumKey(key).file);
  const changed = await copyFiles(from, to, [...paths, ...named], abort);
  // DVC, Bazel and Nix leave files read-only.
  for (const path of agents.some(isProgram) ? paths : []) {
    const stats = await stat(join(to, path)).catch(() => undefined);
    if (stats && !(stats.mode & OWNER_WRITES)) await chmod(join(to, path), stats.mode | OWNER_WRITES);
  }
  return changed;
}
