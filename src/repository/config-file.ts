import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { readConfig } from "../config/read.ts";
import { decodeFile } from "../config/text/decode.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";

export const CONFIG_FILE = "config.pbtxt";
export const CONFIGS_FOLDER = "configs";

/** The files that may hold a model's configuration. The first that exists counts. */
export function configChoices(configName: string | undefined): string[] {
  return configName ? [join(CONFIGS_FOLDER, `${configName}.pbtxt`), CONFIG_FILE] : [CONFIG_FILE];
}

/** Undefined if there is no such file. */
export function readIfThere(file: string): Promise<Uint8Array | undefined> {
  return readFile(file).catch((error: NodeJS.ErrnoException) => {
    if (error.code === "ENOENT" || error.code === "ENOTDIR") return undefined;
    throw error;
  });
}

export interface ConfigFile {
  /** For messages. */
  readonly path: string;
  readonly config: ModelConfig;
  /** Whether it holds nothing but space and comments. */
  readonly isEmpty: boolean;
}

/** The configuration that a folder holds, if any. Throws if it does not parse. `shown` is the folder in messages. */
export async function configIn(
  folder: string,
  configName: string | undefined,
  shown: string = folder,
): Promise<ConfigFile | undefined> {
  for (const choice of configChoices(configName)) {
    const bytes = await readIfThere(join(folder, choice));
    if (!bytes) continue;
    const path = `${shown}/${choice}`;
    const config = readConfig(bytes, path);
    return {
      path,
      config,
      isEmpty:
        decodeFile(bytes)
          .text.replace(/#[^\n]*/g, "")
          .trim() === "",
    };
  }
  return undefined;
}
