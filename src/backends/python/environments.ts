import { stat } from "node:fs/promises";
import { delimiter, join, resolve } from "node:path";
import { invalid, messageOf, quote } from "../../base/status.ts";
import { stringParameter } from "../../config/parameters.ts";
import type { ModelSource } from "../../contract/backend.ts";
import type { Janitor, ScratchFolder } from "../../worker/janitor.ts";
import type { Command } from "../../worker/process-group.ts";
import { isFile } from "./code.ts";
import { UnpackedArchives } from "./unpacked.ts";

/** A way to run Python. Dispose it after the last process that it ran. */
export interface Interpreter extends AsyncDisposable {
  readonly command: Command;
}

const PARAMETER = "EXECUTION_ENV_PATH";
const MODEL_DIRECTORY = "$$TRITON_MODEL_DIRECTORY";
const BASH = "/bin/bash";
/** Packages set variables from an activation script. It must see no arguments: conda's would act on them. */
const ACTIVATE = 'activate() { local script=$1; shift; . "$script"; }; activate "$1"; shift; exec "$@"';

const NOTHING_TO_RELEASE: AsyncDisposable = { [Symbol.asyncDispose]: () => Promise.resolve() };

/** Finds each model's Python: the one on PATH, or that of its EXECUTION_ENV_PATH. */
export class Environments {
  readonly #archives: UnpackedArchives;

  constructor(janitor: Janitor) {
    this.#archives = new UnpackedArchives(janitor);
  }

  async open({ config, directory }: ModelSource, abort: AbortSignal): Promise<Interpreter> {
    const given = stringParameter(config, PARAMETER);
    if (!given) return { ...NOTHING_TO_RELEASE, command: { program: "python3", args: [], env: process.env } };

    const path = resolve(given.split(MODEL_DIRECTORY).join(directory));
    let folder: ScratchFolder | undefined;
    try {
      const found = await stat(path);
      folder = found.isDirectory()
        ? { ...NOTHING_TO_RELEASE, path }
        : await this.#archives.open(path, found, abort);
      return { ...folder, command: await commandIn(folder.path) };
    } catch (error) {
      await folder?.[Symbol.asyncDispose]();
      abort.throwIfAborted();
      throw invalid(`model ${quote(config.name)} cannot use its ${PARAMETER} '${path}': ${messageOf(error)}`);
    }
  }
}

async function commandIn(root: string): Promise<Command> {
  const bin = join(root, "bin");
  const python = await firstFile(join(bin, "python3"), join(bin, "python"));
  if (!python) {
    throw new Error(
      "its bin/python is missing, or links to a Python that this machine lacks. Give the top of a conda " +
        "environment or a virtual environment, as a folder or a tar archive.",
    );
  }
  const env = {
    ...process.env,
    PYTHONHOME: undefined,
    PATH: ahead(bin, process.env.PATH),
    LD_LIBRARY_PATH: ahead(join(root, "lib"), process.env.LD_LIBRARY_PATH),
  };
  const script = join(bin, "activate");
  if (!(await isFile(script)) || !(await isFile(BASH))) return { program: python, args: [], env };
  return { program: BASH, args: ["-c", ACTIVATE, "bash", script, python], env };
}

async function firstFile(...paths: string[]): Promise<string | undefined> {
  for (const path of paths) if (await isFile(path)) return path;
  return undefined;
}

function ahead(folder: string, searchPath: string | undefined): string {
  return searchPath ? `${folder}${delimiter}${searchPath}` : folder;
}
