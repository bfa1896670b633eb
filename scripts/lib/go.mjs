import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { installFromCondaForge } from "./conda.mjs";
import { run } from "./shell.mjs";

/**
 * Builds a program into `prefix`/bin, unless it is there. A machine without Go gets conda-forge's.
 * @param {string} prefix
 * @param {string} program
 * @param {string} module With its version.
 * @returns {void}
 */
export function installFromGo(prefix, program, module) {
  const bin = join(prefix, "bin");
  if (existsSync(join(bin, program))) return;
  const lacksGo = spawnSync("go", ["version"]).status !== 0;
  if (lacksGo) installFromCondaForge(prefix, { go: "go-nocgo" });
  // Without optimisation, it compiles sooner.
  run(lacksGo ? join(bin, "go") : "go", ["install", "-gcflags=all=-N -l", "-ldflags=-s -w", module], {
    env: { ...process.env, GOBIN: bin, CGO_ENABLED: "0" },
  });
}
