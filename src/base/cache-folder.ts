import { homedir } from "node:os";
import { join, resolve } from "node:path";

/** Where Despina keeps what it can fetch or build again. */
export function cacheFolder(name: string, env: NodeJS.ProcessEnv = process.env): string {
  return resolve(env.XDG_CACHE_HOME || join(homedir(), ".cache"), "despina", name);
}
