import { existsSync } from "node:fs";
import { join } from "node:path";
import { run } from "./shell.mjs";

/**
 * @param {string} prefix
 * @param {Record<string, string>} packages By a program that each one holds.
 * @returns {void}
 */
export function installFromCondaForge(prefix, packages) {
  if (Object.keys(packages).every((program) => existsSync(join(prefix, "bin", program)))) return;
  const action = existsSync(join(prefix, "conda-meta")) ? "install" : "create";
  const options = ["--yes", "--quiet", "--prefix", prefix, "--channel=conda-forge"];
  run("micromamba", [action, ...options, ...Object.values(packages)]);
}
