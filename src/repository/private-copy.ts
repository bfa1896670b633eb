import { join } from "node:path";
import type { VersionFiles } from "../backends/descriptor.ts";
import { findBackend } from "../backends/table.ts";
import type { Log } from "../base/log.ts";
import { Scope } from "../base/scope.ts";
import { invalid, messageOf, quote, unavailable } from "../base/status.ts";
import { OWN_PARAMETERS } from "../config/own-parameters.ts";
import { booleanParameter } from "../config/parameters.ts";
import type { ScratchFolder } from "../worker/reaper.ts";
import { isEnvironment } from "./clutter.ts";
import { copyFiles, pathsIn } from "./copy-files.ts";
import { ModelFolder } from "./folder.ts";
import { versionsIn } from "./store.ts";

export interface CopyOptions {
  /** Whether a model that does not say gets a copy, if its backend knows which files it reads. */
  readonly copyByDefault: boolean;
  readonly backendDirectory: string | undefined;
  readonly log: Log;
  scratchFolder(): Promise<ScratchFolder>;
}

const ATTEMPTS = 3;

/**
 * A model's folder of one generation's own, with the files that its workers read. Runtimes map weights into
 * memory, and each new instance opens them again, so the repository's would let any write there reach a
 * loaded model. Undefined if the model is to be served from where it is.
 */
export async function privateCopy(
  source: VersionFiles,
  options: CopyOptions,
  abort: AbortSignal,
): Promise<ModelFolder | undefined> {
  const { directory, config } = source;
  const asked = booleanParameter(config, OWN_PARAMETERS.copyFiles);
  if (!(asked ?? options.copyByDefault)) return undefined;

  for (let attempt = 1; ; attempt++) {
    const paths = await pathsToCopy(source, asked === true, options, abort);
    if (!paths) return undefined;
    await using copying = new Scope();
    let changed: string | undefined;
    try {
      const path = join(copying.use(await options.scratchFolder()).path, config.name);
      changed = await copyFiles(directory, path, paths, abort);
      if (changed === undefined) return new ModelFolder(path, copying.move());
    } catch (error) {
      abort.throwIfAborted();
      const fault = `the files of model ${quote(config.name)} cannot be copied: ${messageOf(error).replace(/\.$/, "")}.`;
      if (asked) throw unavailable(`${fault} Make room in TMPDIR, or remove '${OWN_PARAMETERS.copyFiles}'.`);
      options.log.warn(
        `${fault} It is served from the repository, where overwriting them would change or crash it. ` +
          "Give TMPDIR room, or use --copy-model-files=false if they never change.",
      );
      return undefined;
    }
    if (attempt === ATTEMPTS) {
      throw invalid(
        `'${join(directory, changed)}' kept changing during the load. Load it when it is complete.`,
      );
    }
  }
}

/** From the model's folder. Code can open any file, so it gets all or, unless it asks, none. */
async function pathsToCopy(
  source: VersionFiles,
  isAsked: boolean,
  { backendDirectory }: CopyOptions,
  abort: AbortSignal,
): Promise<string[] | undefined> {
  const { config } = source;
  const files = await (await findBackend(config.backend, backendDirectory)).filesRead?.(
    source,
    abort,
    backendDirectory,
  );
  if (!files) return isAsked ? wholeFolder(source, abort) : undefined;
  const warmup = config.modelWarmup
    .flatMap(({ inputs }) => Object.values(inputs))
    .flatMap(({ inputDataType: data }) => (data.case === "inputDataFile" ? join("warmup", data.value) : []));
  return [...files, ...warmup].filter((path) => !/^\.\.(\/|$)/.test(path));
}

/** Without the other versions, and without Python environments, which run from where they are. */
async function wholeFolder({ directory, version }: VersionFiles, abort: AbortSignal): Promise<string[]> {
  const others = (await versionsIn(directory)).filter((each) => each !== version).map(String);
  return pathsIn(directory, abort, (names, folder) => {
    if (folder === "") return names.filter((name) => !others.includes(name));
    return folder !== String(version) && isEnvironment(names) ? [] : names;
  });
}
