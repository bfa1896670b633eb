import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { ROOT } from "./shell.mjs";

/**
 * Calls `make` unless it last ran to its end with the same inputs and its products are still there.
 * Paths are relative to the checkout.
 * @param {{ stamp: string, inputs: string[], products: string[] }} job
 * @param {() => void} make
 * @returns {void}
 */
export function whenStale({ stamp, inputs, products }, make) {
  const hash = createHash("sha256");
  for (const input of inputs) hash.update(`${input}\0`).update(readFileSync(join(ROOT, input)));
  const digest = hash.digest("hex");

  const path = join(ROOT, stamp);
  const present = [stamp, ...products].every((product) => existsSync(join(ROOT, product)));
  if (present && readFileSync(path, "utf8") === digest) return;

  rmSync(path, { force: true });
  make();
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, digest);
}
