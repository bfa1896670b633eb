// Everything under scripts/ runs before anything is installed, so it imports only from Node.js itself.
import { spawnSync } from "node:child_process";
import { existsSync, readdirSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/**
 * @param {string} message
 * @returns {never}
 */
export function fail(message) {
  console.error(`error: ${message}`);
  process.exit(1);
}

/**
 * The status that a shell would report for a child that ended this way.
 * @param {number | null} code
 * @param {NodeJS.Signals | null} signal
 * @returns {number}
 */
export function exitStatus(code, signal) {
  return signal ? 128 + constants.signals[signal] : (code ?? 1);
}

/**
 * Runs a program in the checkout. If it fails, this process ends with the same status.
 * @param {string} program
 * @param {string[]} args
 * @param {{ env?: NodeJS.ProcessEnv, remedy?: string }} [options]
 * @returns {void}
 */
export function run(program, args, { env = process.env, remedy } = {}) {
  const { error, status, signal } = spawnSync(program, args, { cwd: ROOT, env, stdio: "inherit" });
  if (error) fail(`could not run ${program}: ${error.message}`);
  if (status === 0) return;
  if (remedy) console.error(`error: ${remedy}`);
  process.exit(exitStatus(status, signal));
}

/**
 * The files under a folder whose names end a certain way. All paths are relative to the checkout.
 * @param {string} folder
 * @param {string} suffix
 * @returns {string[]}
 */
export function filesIn(folder, suffix) {
  if (!existsSync(join(ROOT, folder))) return [];
  return readdirSync(join(ROOT, folder), { recursive: true, encoding: "utf8" })
    .filter((name) => name.endsWith(suffix))
    .map((name) => join(folder, name))
    .sort();
}
