import { readdir } from "node:fs/promises";
import { join } from "node:path";
import type { BackendDescriptor, VersionFiles } from "../descriptor.ts";
import { findBackendFile, PYTHON_FOLDER } from "./code.ts";

/** The `filesRead` of one of our Python-based backends. One of that name in `--backend-directory` may open any file. */
export function whenOurs(
  list: (source: VersionFiles, abort: AbortSignal) => Promise<string[] | undefined>,
): NonNullable<BackendDescriptor["filesRead"]> {
  return async (source, abort, backendDirectory) => {
    const file = await findBackendFile(source.config.backend, backendDirectory, source.config.runtime);
    return file?.startsWith(PYTHON_FOLDER) ? list(source, abort) : undefined;
  };
}

/** The `default_model_filename` and all that it holds. */
export function modelFiles(source: VersionFiles): Promise<string[]> {
  return filesOf(source, source.config.defaultModelFilename);
}

/** An entry of the version's folder and, if that is a folder, all that it holds. They are from the model's folder. */
export async function filesOf({ directory, version }: VersionFiles, entry: string): Promise<string[]> {
  const path = join(String(version), entry);
  const below = await readdir(join(directory, path), { recursive: true }).catch(() => []);
  return [path, ...below.map((name) => join(path, name))];
}
