import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { PinnedEnvironment } from "../../config/environments.ts";
import { PYTHON_FOLDER } from "./code.ts";

export function pinsOf({ name }: PinnedEnvironment): string {
  return join(PYTHON_FOLDER, "environments", `${name}.txt`);
}

/** A digest of the versions that this release installs. An environment with another one is outdated. */
export async function recipeOf(environment: PinnedEnvironment): Promise<string> {
  return createHash("sha256")
    .update(await readFile(pinsOf(environment)))
    .update(JSON.stringify(environment.pytorch ?? {}))
    .digest("hex");
}
