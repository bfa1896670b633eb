import { systemClock } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import { cloudLocation, openBucket } from "../repository/cloud/table.ts";
import { LocalRepository, type Repository } from "../repository/repository.ts";
import { RepositoryStore, type Store, type StoreOptions } from "../repository/store.ts";
import type { Reaper } from "../worker/reaper.ts";
import { LoneFileStore } from "./lone-file.ts";
import { LoneFolder } from "./lone-folder.ts";
import type { ServerOptions } from "./options.ts";

/** Where the models come from, and the log that their loads and workers should write to. */
export async function openStore(
  options: ServerOptions,
  reaper: Reaper,
  log: Log,
): Promise<{ store: Store; log: Log }> {
  const { loneModel, autoComplete, configName, backendDirectory } = options;
  const storeOptions: StoreOptions = {
    autoComplete,
    configName,
    backendDirectory,
    tracksChanges: options.controlMode !== "none",
    scratchFolder: () => reaper.scratchFolder(),
  };
  const repositories = await Promise.all(
    options.repositories.map((location) => repositoryAt(location, options, reaper)),
  );
  if (loneModel?.kind === "folder") repositories.push(new LoneFolder(loneModel.path, configName));
  const store = new RepositoryStore(repositories, storeOptions);
  if (loneModel?.kind !== "file") return { store, log };
  // The reaper removes the folder when the server ends.
  const withFile = new LoneFileStore(loneModel, (await reaper.scratchFolder()).path, store, storeOptions);
  return { store: withFile, log: withFile.namingRealFiles(log) };
}

/** The place for temporary files that the user has chosen for models from cloud storage, if any. */
export function scratchParent({ repositories }: ServerOptions): string | undefined {
  const variables = repositories.flatMap((text) => cloudLocation(text)?.mountVariable ?? []);
  return variables.map((variable) => process.env[variable]).find(Boolean);
}

async function repositoryAt(location: string, options: ServerOptions, reaper: Reaper): Promise<Repository> {
  const url = cloudLocation(location);
  if (!url) return new LocalRepository(location);
  const { CloudRepository } = await import("../repository/cloud/repository.ts");
  return new CloudRepository(url, await openBucket(url), {
    clock: systemClock,
    downloadTimeoutSecs: options.loadTimeoutSecs,
    isPolled: options.controlMode === "poll",
    scratchFolder: () => reaper.scratchFolder(),
  });
}
