import { join } from "node:path";
import { messageOf, quote, StatusError } from "../../base/status.ts";
import type { ModelSource } from "../../contract/backend.ts";
import type { Command } from "../../worker/process-group.ts";
import { Worker, type WorkerParts } from "../../worker/worker.ts";
import { type ModelCode, PYTHON_FOLDER, versionFolder } from "./code.ts";

/** A way to run Python. Dispose it after the last process that it ran. */
export interface Interpreter extends AsyncDisposable {
  readonly command: Command;
  /** What to do about a module that it lacks. */
  readonly remedy: string;
}

export interface WorkerSetup {
  readonly source: ModelSource;
  readonly code: ModelCode;
  readonly interpreter: Interpreter;
  /** The folder in which the generation's workers keep the source files that they import. */
  readonly keptSources: string | null;
}

export const PYTHON_ON_PATH = "python3";

/** Unbuffered, so that `print` shows at once; UTF-8 whatever the locale. */
const ARGUMENTS = ["-u", "-X", "utf8", join(PYTHON_FOLDER, "run_worker.py")];

/** A worker that has imported the model's code. It rejects only when the process has gone. */
export async function startWorker(
  setup: WorkerSetup,
  parts: WorkerParts,
  abort: AbortSignal,
): Promise<Worker> {
  const { source, code, interpreter, keptSources } = setup;
  const { program, args, env } = interpreter.command;
  const label = `model ${quote(source.name)}`;
  const worker = await Worker.start(
    { program, args: [...args, ...ARGUMENTS], env, label, models: source.models, stackSignal: "SIGQUIT" },
    parts,
  ).catch((error: unknown) => {
    throw didNotStart(label, program, error);
  });
  try {
    const { file, module, folders } = code;
    await worker.invoke(
      { op: "load", name: source.name, file, module, folders, directory: versionFolder(source), keptSources },
      abort,
    );
    return worker;
  } catch (error) {
    await worker[Symbol.asyncDispose]();
    throw withRemedy(error, interpreter);
  }
}

/** A missing module is the commonest reason for a failed load. */
export function withRemedy(error: unknown, { remedy }: Interpreter): unknown {
  if (!(error instanceof StatusError) || !error.message.startsWith("ModuleNotFoundError")) return error;
  return new StatusError(
    error.code,
    error.message.replace(/$/m, () => `. ${remedy}`),
  );
}

export function didNotStart(label: string, program: string, cause: unknown): StatusError {
  const { code } = cause as NodeJS.ErrnoException;
  const remedy =
    code === "ENOENT" || code === "EACCES"
      ? ". Install Python 3.9 or later with NumPy and put its python3 on PATH, or set EXECUTION_ENV_PATH in " +
        "the model's config.pbtxt."
      : "";
  return new StatusError(
    "UNAVAILABLE",
    `${label} could not start '${program}': ${messageOf(cause)}${remedy}`,
    { cause },
  );
}
