import type { Log } from "../base/log.ts";
import { LocalRepository, type Repository } from "../repository/repository.ts";
import { RepositoryStore, type Store, type StoreOptions } from "../repository/store.ts";
import type { Janitor } from "../worker/janitor.ts";
import { LoneFileStore } from "./lone-file.ts";
import { LoneFolder } from "./lone-folder.ts";
import type { ServerOptions } from "./options.ts";

/** Where the models come from, and the log that their loads and workers should write to. */
export async function openStore(
  options: ServerOptions,
  janitor: Janitor,
  log: Log,
): Promise<{ store: Store; log: Log }> {
  const { loneModel, autoComplete, configName } = options;
  const storeOptions: StoreOptions = {
    autoComplete,
    configName,
    tracksChanges: options.controlMode !== "none",
    scratchFolder: () => janitor.scratchFolder(),
  };
  const repositories: Repository[] = options.repositories.map((location) => new LocalRepository(location));
  if (loneModel?.kind === "folder") repositories.push(new LoneFolder(loneModel.path, configName));
  const store = new RepositoryStore(repositories, storeOptions);
  if (loneModel?.kind !== "file") return { store, log };
  // The janitor removes the folder when the server ends.
  const withFile = new LoneFileStore(loneModel, (await janitor.scratchFolder()).path, store, storeOptions);
  return { store: withFile, log: withFile.namingRealFiles(log) };
}
