import { realpath } from "node:fs/promises";
import { dirname, join } from "node:path";
import { withDeadline } from "../../base/abort.ts";
import { cacheFolder } from "../../base/cache-folder.ts";
import { US_PER_SECOND } from "../../base/clock.ts";
import { invalid, quote } from "../../base/status.ts";
import type { ModelSource } from "../../contract/backend.ts";
import type { WorkerParts } from "../../worker/worker.ts";
import { runTool } from "../tool.ts";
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
  const failed = (why: string): Error => invalid(`${label} could not install '${file}': ${why}`);
  const args = [
    "-I",
    "-X",
    "utf8",
    join(PYTHON_FOLDER, "install_requirements.py"),
    file,
    cacheFolder("python"),
  ];
  const late = (): Error =>
    failed(
      `it did not finish within ${INSTALL_LIMIT_MINUTES} minutes. Check that the package index answers.`,
    );
  const { text, failure } = await withDeadline(parts.clock, INSTALL_LIMIT_US, late, abort, (stop) =>
    runTool({ program: PYTHON_ON_PATH, args, env: process.env }, parts, stop, (folder) =>
      parts.log.info(`${label}: installing ${file} in ${folder}`),
    ).catch((error: unknown) => {
      stop.throwIfAborted();
      throw didNotStart(label, PYTHON_ON_PATH, error);
    }),
  );
  if (failure) throw failed(text || `the installer ${failure}`);
  return text;
}
