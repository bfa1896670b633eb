import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { invalid, quote } from "../../base/status.ts";
import { PYTHON_FILE } from "../../config/backend-traits.ts";
import { ENVIRONMENTS, type PinnedEnvironment } from "../../config/environments.ts";
import type { ModelSource } from "../../contract/backend.ts";
import { isFile } from "../model-file.ts";

/** The package's python/ folder, which is as far from dist/ as from src/. */
export const PYTHON_FOLDER: string = fileURLToPath(new URL("../../../python", import.meta.url));

const OUR_BACKENDS = join(PYTHON_FOLDER, "backends");
/** Modules that several of our backends import. */
const SHARED = join(OUR_BACKENDS, "shared");

/** The Python code that runs a model. */
export interface ModelCode {
  readonly file: string;
  readonly module: string;
  /** For `sys.path`. */
  readonly folders: readonly string[];
  /** For the configuration's field of that name. */
  readonly runtime: string;
  /** For one of our backends: what has the packages that it imports. */
  readonly environment?: PinnedEnvironment;
}

export function versionFolder({ directory, version }: ModelSource): string {
  return join(directory, String(version));
}

/**
 * A backend in `--backend-directory` comes before one of ours, unless Triton would run a shared library
 * from its folder: ours stands in for that.
 */
export async function findBackendFile(
  backend: string,
  directory: string | undefined,
  runtime = "",
): Promise<string | undefined> {
  if (backend !== basename(backend) || /^\.*$/.test(backend)) return undefined;
  const ours = join(OUR_BACKENDS, backend, PYTHON_FILE);
  if (!directory) return firstFile(ours);
  const theirs = resolve(directory, backend, PYTHON_FILE);
  const isLibrary =
    runtime !== PYTHON_FILE && (await isFile(join(dirname(theirs), `libtriton_${backend}.so`)));
  return isLibrary ? firstFile(ours, theirs) : firstFile(theirs, ours);
}

export async function findCode(
  source: ModelSource,
  backendDirectory: string | undefined,
): Promise<ModelCode> {
  const { backend, defaultModelFilename } = source.config;
  if (backend !== "python") {
    const file = await findBackendFile(backend, backendDirectory, source.config.runtime);
    if (!file)
      throw invalid(
        `unable to find backend ${quote(backend)}. Put its ${PYTHON_FILE} under --backend-directory.`,
      );
    const code = { file, module: "model", folders: [dirname(file)], runtime: PYTHON_FILE };
    if (dirname(file) !== join(OUR_BACKENDS, backend)) return code;
    const environment = ENVIRONMENTS.find(({ name }) => name === backend);
    return { ...code, folders: [...code.folders, SHARED], environment };
  }

  const folder = versionFolder(source);
  const file = join(folder, defaultModelFilename || PYTHON_FILE);
  if (!file.endsWith(".py")) {
    throw invalid(
      `Model name must end with '.py', but default_model_filename is ${quote(defaultModelFilename)}.`,
    );
  }
  if (!(await isFile(file))) {
    throw invalid(`Python model file not found in '${file}'. Add it, or set default_model_filename.`);
  }
  const module = `${source.version}.${basename(file, ".py").replaceAll(".", "_")}`;
  return { file, module, folders: [folder, source.directory], runtime: "" };
}

export async function firstFile(...paths: string[]): Promise<string | undefined> {
  for (const path of paths) if (await isFile(path)) return path;
  return undefined;
}
