import { closeSync, openSync } from "node:fs";
import { realpath } from "node:fs/promises";
import { devNull, homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { US_PER_SECOND, within } from "../../base/clock.ts";
import { invalid, quote } from "../../base/status.ts";
import type { ModelSource } from "../../contract/backend.ts";
import { ProcessGroup } from "../../worker/process-group.ts";
import type { WorkerParts } from "../../worker/worker.ts";
import { firstFile, type ModelCode, PYTHON_FOLDER, versionFolder } from "./code.ts";
import { didNotStart, PYTHON_ON_PATH } from "./launch.ts";

const INSTALL_LIMIT_MINUTES = 30;
export const INSTALL_LIMIT_US: number = INSTALL_LIMIT_MINUTES * 60 * US_PER_SECOND;

/** The last place is for a backend's model.py, and for one that is a link. */
export async function findRequirements(source: ModelSource, code: ModelCode): Promise<string | undefined> {
  const folders = [versionFolder(source), source.directory, dirname(await realpath(code.file))];
  return firstFile(...folders.map((folder) => join(folder, "requirements.txt")));
}

/** The folder of a virtual environment that has these requirements. It rejects only when no installer is left. */
export async function installRequirements(
  file: string,
  source: ModelSource,
  parts: WorkerParts,
  abort: AbortSignal,
): Promise<string> {
  const label = `model ${quote(source.name)}`;
  const installer = await startInstaller(file, parts).catch((error: unknown) => {
    throw didNotStart(label, PYTHON_ON_PATH, error);
  });
  let outcome = "";
  installer.control.setEncoding("utf8").on("data", (text: string) => {
    outcome += text;
  });
  installer.work.on("data", (folder: Buffer) => parts.log.info(`${label}: installing ${file} in ${folder}`));

  const kill = (): void => installer.kill();
  if (abort.aborted) kill();
  abort.addEventListener("abort", kill);
  if (!(await within(parts.clock, INSTALL_LIMIT_US, installer.ended))) {
    outcome = `it did not finish within ${INSTALL_LIMIT_MINUTES} minutes. Check that the package index answers.`;
    kill();
  }
  const how = await installer.ended;
  abort.removeEventListener("abort", kill);
  abort.throwIfAborted();
  if (how === "exited with status 0") return outcome;
  throw invalid(`${label} could not install '${file}': ${outcome || `the installer ${how}`}`);
}

async function startInstaller(file: string, { janitor, clock }: WorkerParts): Promise<ProcessGroup> {
  const cache = resolve(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "despina", "python");
  const args = ["-I", "-X", "utf8", join(PYTHON_FOLDER, "install_requirements.py"), file, cache];
  const noMemory = openSync(devNull, "r");
  try {
    return await ProcessGroup.start(
      { program: PYTHON_ON_PATH, args, env: process.env },
      noMemory,
      janitor,
      clock,
    );
  } finally {
    closeSync(noMemory);
  }
}
