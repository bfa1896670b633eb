import { realpath } from "node:fs/promises";
import { dirname, join } from "node:path";
import { cacheFolder } from "../../base/cache-folder.ts";
import { US_PER_SECOND } from "../../base/clock.ts";
import { invalid } from "../../base/status.ts";
import type { ModelSource } from "../../contract/backend.ts";
import type { Command } from "../../worker/process-group.ts";
import { firstFile, type ModelCode, versionFolder } from "./code.ts";
import { type ClaimedEnvironment, type Load, runInstaller, runScript } from "./installer.ts";

const INSTALL_LIMIT_MINUTES = 30;
export const INSTALL_LIMIT_US: number = INSTALL_LIMIT_MINUTES * 60 * US_PER_SECOND;

/** The last place is for a backend's model.py, and for one that is a link. */
export async function findRequirements(source: ModelSource, code: ModelCode): Promise<string | undefined> {
  const folders = [versionFolder(source), source.directory, dirname(await realpath(code.file))];
  return firstFile(...folders.map((folder) => join(folder, "requirements.txt")));
}

/** A virtual environment that has these requirements. It adds to the `base`, if there is one. */
export async function installRequirements(
  file: string,
  load: Load,
  base?: { readonly root: string; readonly python: Command },
): Promise<ClaimedEnvironment> {
  const installed = await runInstaller(load, {
    subject: `'${file}'`,
    script: "install_requirements.py",
    args: [file, cacheFolder("python"), ...(base ? [base.root] : [])],
    limitMinutes: INSTALL_LIMIT_MINUTES,
    python: base?.python,
  });
  return installed as ClaimedEnvironment; // This installer names a folder, or fails.
}

/** What that Python lacks of the file, by the metadata of the packages that a worker would see. */
export async function unmetRequirements(
  file: string,
  python: Command,
  leastMinor: number,
  load: Load,
): Promise<string[]> {
  const { text, failure } = await runScript(python, "unmet_requirements.py", [file, `${leastMinor}`], load);
  if (failure) throw invalid(`${load.label} could not check '${file}': Python ${failure}. The log says why.`);
  return text.split("\n").filter(Boolean);
}
