import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { readConfig } from "../config/read.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { configChoices } from "../repository/store.ts";

/** The configuration that a folder holds, if any. Throws if it does not parse. */
export async function configIn(
  folder: string,
  configName: string | undefined,
): Promise<ModelConfig | undefined> {
  for (const choice of configChoices(configName)) {
    const file = join(folder, choice);
    const bytes = await readFile(file).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== "ENOENT" && error.code !== "ENOTDIR") throw error;
    });
    if (bytes) return readConfig(bytes, file);
  }
  return undefined;
}

export function stepsOf({ schedulingChoice }: ModelConfig): string[] {
  if (schedulingChoice.case !== "ensembleScheduling") return [];
  return schedulingChoice.value.step.map(({ modelName }) => modelName);
}
