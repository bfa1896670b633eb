import { realpath, stat } from "node:fs/promises";
import { delimiter, dirname, join, resolve } from "node:path";
import { Scope } from "../../base/scope.ts";
import { invalid, messageOf, quote } from "../../base/status.ts";
import type { PinnedEnvironment } from "../../config/environments.ts";
import { environmentOf } from "../../config/own-parameters.ts";
import { stringParameter } from "../../config/parameters.ts";
import type { ModelSource } from "../../contract/backend.ts";
import type { Command } from "../../worker/process-group.ts";
import type { ScratchFolder } from "../../worker/reaper.ts";
import { isFile } from "../model-file.ts";
import type { BackendParts } from "../parts.ts";
import type { ToolParts } from "../tool.ts";
import { firstFile, type ModelCode } from "./code.ts";
import { type Load, pythonOnPath } from "./installer.ts";
import { type Interpreter, PYTHON_ON_PATH } from "./launch.ts";
import { openPinned } from "./pinned.ts";
import { findRequirements, installRequirements, unmetRequirements } from "./requirements.ts";
import { UnpackedArchives } from "./unpacked.ts";

const PARAMETER = "EXECUTION_ENV_PATH";
const MODEL_DIRECTORY = "$$TRITON_MODEL_DIRECTORY";
const BASH = "/bin/bash";
/**
 * Packages set variables from activation scripts, which must see no arguments: conda's would act on them.
 * A conda environment that was never packed has no `activate`. Its libraries are for Python, not for bash.
 */
const ACTIVATE = `
despina_command=("\${@:2}") despina_root=$1
set --
if [ -f "$despina_root/bin/activate" ]; then
  . "$despina_root/bin/activate"
elif [ -d "$despina_root/conda-meta" ]; then
  export CONDA_PREFIX=$despina_root
  for script in "$despina_root"/etc/conda/activate.d/*.sh; do [ ! -f "$script" ] || . "$script"; done
fi
export PATH=$despina_root/bin:$PATH LD_LIBRARY_PATH=$despina_root/lib\${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
exec "\${despina_command[@]}"
`;

const BEYOND_BACKEND =
  "List all of the model's packages in a requirements.txt beside it, and start with --python-install-requirements.";

const NOTHING_TO_RELEASE: AsyncDisposable = { [Symbol.asyncDispose]: () => Promise.resolve() };

export interface EnvironmentParts
  extends Pick<BackendParts, "installRequirements" | "installEnvironments" | "hasGpu"> {
  readonly workers: ToolParts;
}

/** Finds each model's Python: that of its EXECUTION_ENV_PATH, a pinned one, one of its own, or the one on PATH. */
export class Environments {
  readonly #parts: EnvironmentParts;
  readonly #archives: UnpackedArchives;

  constructor(parts: EnvironmentParts) {
    this.#parts = parts;
    this.#archives = new UnpackedArchives(parts.workers.reaper);
  }

  async open(model: ModelSource, code: ModelCode, abort: AbortSignal): Promise<Interpreter> {
    // An environment is never copied with a model, and its path may lead out of the model's folder.
    const source = { ...model, directory: model.original ?? model.directory };
    const given = stringParameter(source.config, PARAMETER);
    if (given) return this.#openGiven(given, source, abort);

    const requirements = await findRequirements(source, code);
    const load = { label: `model ${quote(source.name)}`, workers: this.#parts.workers, abort };
    const pinned = environmentOf(source.config);
    if (pinned) return this.openPinned(pinned, requirements, load);
    if (code.environment) {
      const ofBackend = join(dirname(code.file), "requirements.txt");
      const { yieldsToModel, leastPythonMinor } = code.environment;
      const own = requirements !== (await realpath(ofBackend)) && requirements;
      const installsOwn =
        own &&
        (this.#parts.installRequirements ||
          (yieldsToModel &&
            this.#parts.installEnvironments &&
            (await unmetRequirements(own, pythonOnPath(), leastPythonMinor, load)).length > 0));
      return installsOwn
        ? openOwn(own, load)
        : this.openPinned(code.environment, ofBackend, load, BEYOND_BACKEND);
    }
    if (requirements && this.#parts.installRequirements) return openOwn(requirements, load);
    return {
      ...NOTHING_TO_RELEASE,
      command: pythonOnPath(),
      remedy:
        `Install its package with '${PYTHON_ON_PATH} -m pip install', or start with ` +
        `--python-install-requirements${requirements ? ` to install '${requirements}'` : " and list it in a requirements.txt beside the model"}.`,
    };
  }

  /** The Python on PATH if it meets the `requirements`, and otherwise the pinned one. */
  async openPinned(
    pinned: PinnedEnvironment,
    requirements: string | undefined,
    load: Load,
    remedy = `Add its package to ${requirements ? `'${requirements}'` : "a requirements.txt beside the model"}.`,
  ): Promise<Interpreter> {
    const lacking = async (python: Command): Promise<string> =>
      requirements
        ? (await unmetRequirements(requirements, python, pinned.leastPythonMinor, load)).join(", ")
        : "";
    const lackingOnPath = await lacking(pythonOnPath());
    if (requirements && !lackingOnPath) return { ...NOTHING_TO_RELEASE, command: pythonOnPath(), remedy };

    await using opening = new Scope();
    const base = await openPinned(pinned, this.#parts, load);
    if (!base) {
      const why = requirements ? `${PYTHON_ON_PATH} lacks ${lackingOnPath}` : "it has no requirements.txt";
      throw invalid(
        `${load.label} needs the environment ${quote(pinned.name)}${this.#parts.hasGpu ? " for a GPU" : ""}, ` +
          `because ${why}. To install it, start with --python-install-requirements, or run despina serve once.` +
          (requirements ? ` Or run ${PYTHON_ON_PATH} -m pip install -r '${requirements}'` : ""),
      );
    }
    opening.use(base);
    const python = withoutUserSite(await commandIn(base.root));
    const lackingInBase = await lacking(python);
    if (!requirements || !lackingInBase) return interpreterOf(python, remedy, opening);
    if (!this.#parts.installRequirements) {
      throw invalid(
        `${load.label} needs ${lackingInBase}, by '${requirements}', which is beyond the environment ` +
          `${quote(pinned.name)}. To add that to it, start with --python-install-requirements.`,
      );
    }
    const { root } = opening.use(await installRequirements(requirements, load, { root: base.root, python }));
    return interpreterOf(await commandIn(root), remedy, opening);
  }

  async #openGiven(
    given: string,
    { config, directory }: ModelSource,
    abort: AbortSignal,
  ): Promise<Interpreter> {
    const unusable = (place: string, why: string): Error =>
      invalid(`model ${quote(config.name)} cannot use its ${PARAMETER} '${place}': ${why}`);
    if (/^\w+:\/\//.test(given)) {
      throw unusable(
        given,
        `it must be on this machine. Put it in the model's folder, under ${MODEL_DIRECTORY}.`,
      );
    }
    const path = resolve(given.split(MODEL_DIRECTORY).join(directory));
    let folder: ScratchFolder | undefined;
    try {
      const found = await stat(path);
      folder = found.isDirectory()
        ? { ...NOTHING_TO_RELEASE, path }
        : await this.#archives.open(path, found, abort);
      return { ...folder, command: await commandIn(folder.path), remedy: `Add its package to '${path}'.` };
    } catch (error) {
      await folder?.[Symbol.asyncDispose]();
      abort.throwIfAborted();
      const isBeside = given.startsWith(MODEL_DIRECTORY) && !path.startsWith(`${directory}/`);
      const hint = isBeside
        ? ". From a bucket, or for repository agents, only the model's own folder is copied: put it there, or give an absolute path."
        : "";
      throw unusable(
        path,
        messageOf(error) + ((error as NodeJS.ErrnoException).code === "ENOENT" ? hint : ""),
      );
    }
  }
}

async function openOwn(requirements: string, load: Load): Promise<Interpreter> {
  await using opening = new Scope();
  const { root } = opening.use(await installRequirements(requirements, load));
  return interpreterOf(await commandIn(root), `Add its package to '${requirements}'.`, opening);
}

function interpreterOf(command: Command, remedy: string, opening: Scope): Interpreter {
  const owned = opening.move();
  return { command, remedy, [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose]() };
}

/** A conda environment would put what `pip install --user` has installed ahead of its own pins. */
function withoutUserSite(command: Command): Command {
  return { ...command, env: { ...command.env, PYTHONNOUSERSITE: "1" } };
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
  const env = { ...process.env, PYTHONHOME: undefined, PATH: ahead(bin, process.env.PATH) };
  if (await isFile(BASH))
    return { program: BASH, args: ["--norc", "-c", ACTIVATE, "bash", root, python], env };
  const libraries = ahead(join(root, "lib"), process.env.LD_LIBRARY_PATH);
  return { program: python, args: [], env: { ...env, LD_LIBRARY_PATH: libraries } };
}

function ahead(folder: string, searchPath: string | undefined): string {
  return searchPath ? `${folder}${delimiter}${searchPath}` : folder;
}
