import { cacheFolder } from "../../base/cache-folder.ts";
import { quote } from "../../base/status.ts";
import type { PinnedEnvironment } from "../../config/environments.ts";
import type { BackendParts } from "../parts.ts";
import { removeUnfinished } from "./cached.ts";
import { type ClaimedEnvironment, type Load, runInstaller } from "./installer.ts";
import { pinsOf, recipeOf } from "./recipe.ts";

/** Enough for PyTorch with CUDA at 4 Mbit/s. The installers give up much sooner on an index that is silent. */
const LIMIT_MINUTES = 240;

/** Undefined if it has not been made, and may not be. */
export async function openPinned(
  environment: PinnedEnvironment,
  { hasGpu, installEnvironments }: Pick<BackendParts, "hasGpu" | "installEnvironments">,
  load: Load,
): Promise<ClaimedEnvironment | undefined> {
  const request = {
    name: environment.name,
    recipe: await recipeOf(environment),
    pins: pinsOf(environment),
    cache: cacheFolder("python"),
    least_minor: environment.leastPinnedPythonMinor,
    megabytes: environment.megabytes,
    pytorch: environment.pytorch ?? null,
    has_gpu: hasGpu,
    may_install: installEnvironments,
  };
  try {
    return await runInstaller(load, {
      subject: `the environment ${quote(environment.name)}`,
      script: "install_environment.py",
      args: [JSON.stringify(request)],
      limitMinutes: LIMIT_MINUTES,
    });
  } catch (error) {
    // An installer that was killed has left up to gigabytes. If they cannot go now, the next install removes them.
    if (installEnvironments) await removeUnfinished(environment).catch(() => {});
    throw error;
  }
}
