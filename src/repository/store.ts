import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { create } from "@bufbuild/protobuf";
import { BACKENDS, findBackends } from "../backends/table.ts";
import { once } from "../base/scope.ts";
import { invalid, messageOf, quote, StatusError } from "../base/status.ts";
import { withDefaults } from "../config/defaults.ts";
import { configFromJson } from "../config/json.ts";
import { refuseAny } from "../config/problems.ts";
import { rolloutFolderProblems, rolloutVersions } from "../config/rollout.ts";
import { isEnsemble } from "../config/tensor-specs.ts";
import { selectVersions } from "../config/versions.ts";
import type { LoadOverrides } from "../contract/models.ts";
import { type ModelConfig, ModelConfigSchema } from "../generated/model_config_pb.ts";
import type { ScratchFolder } from "../worker/reaper.ts";
import { isSystemFile } from "./clutter.ts";
import { CONFIG_FILE, CONFIGS_FOLDER, type ConfigFile, configIn } from "./config-file.ts";
import { Fingerprints, touchedSince } from "./fingerprints.ts";
import type { ModelFolder } from "./folder.ts";
import { foldersIn, isFolder, type Repository } from "./repository.ts";
import { folderOfSentFiles } from "./sent-files.ts";

/** What a model's folder held at one moment. Whoever reads one disposes its folder. */
export interface Snapshot {
  readonly folder: ModelFolder;
  /** With its defaults. */
  readonly config: ModelConfig;
  /** Where that came from, if from a file. */
  readonly configFile: ConfigFile | undefined;
  /** The versions to serve, ascending, each with a digest of the files that it can depend on. */
  readonly versions: ReadonlyMap<number, string>;
  /** As they were asked for. */
  readonly keptVersions?: readonly number[] | undefined;
  /** Whether the files of one of those versions are different by now. Never rejects. */
  hasChanged(version: number): Promise<boolean>;
}

export interface ReadOptions extends LoadOverrides {
  /** Versions to serve beside those that the configuration chooses. */
  readonly keptVersions?: readonly number[] | undefined;
}

/** All the repositories of a server. A repository goes by its location. */
export interface Store {
  /** The repositories that hold each name. */
  list(): Promise<Map<string, string[]>>;
  locate(name: string): Promise<string[]>;
  /** `repository` is of no account if the overrides have files. */
  read(repository: string, name: string, overrides: ReadOptions, abort?: AbortSignal): Promise<Snapshot>;
  /** One more repository, until the result is disposed. Throws if its location is taken. */
  add(repository: Repository): Disposable;
  /** Ends the listings and downloads under way, and refuses further ones. Open folders stay. */
  close?(reason: Error): void;
}

export interface StoreOptions {
  /** Whether a model may do without a config.pbtxt. */
  readonly autoComplete: boolean;
  readonly configName: string | undefined;
  readonly backendDirectory?: string | undefined;
  /** False where models never reload, which spares reading their files. */
  readonly tracksChanges: boolean;
  scratchFolder(): Promise<ScratchFolder>;
}

/** As in Triton, `01` is no version. */
const VERSION = /^(0|[1-9]\d{0,14})$/;

export class RepositoryStore implements Store {
  readonly #repositories: Map<string, Repository>;
  readonly #options: StoreOptions;
  readonly #fingerprints = new Fingerprints();

  constructor(repositories: readonly Repository[], options: StoreOptions) {
    this.#repositories = new Map(repositories.map((each) => [each.location, each]));
    this.#options = options;
  }

  add(repository: Repository): Disposable {
    const { location } = repository;
    if (this.#repositories.has(location))
      throw new StatusError(
        "ALREADY_EXISTS",
        `${quote(location)} is served already. Unload its model first.`,
      );
    this.#repositories.set(location, repository);
    return once(() => void this.#repositories.delete(location));
  }

  async list(): Promise<Map<string, string[]>> {
    const found = new Map<string, string[]>();
    for (const [location, repository] of this.#repositories) {
      for (const name of await repository.list()) found.set(name, [...(found.get(name) ?? []), location]);
    }
    return found;
  }

  async locate(name: string): Promise<string[]> {
    if (isSystemFile(name)) return [];
    const found: string[] = [];
    for (const [location, repository] of this.#repositories)
      if (await repository.has(name)) found.push(location);
    return found;
  }

  async read(
    repository: string,
    name: string,
    overrides: ReadOptions,
    abort?: AbortSignal,
  ): Promise<Snapshot> {
    const source = this.#repositories.get(repository);
    if (!source && !overrides.files) throw invalid(`${quote(repository)} is no longer served.`);
    const folder = overrides.files
      ? await folderOfSentFiles(name, overrides.files, await this.#options.scratchFolder())
      : await (source as Repository).open(name);
    let configFile: ConfigFile | undefined;
    try {
      const { directory } = folder;
      const available = await versionsIn(directory);
      configFile = overrides.config ? undefined : await this.#readConfig(folder);
      const written = overrides.config
        ? configFromJson(overrides.config)
        : (configFile?.config ?? create(ModelConfigSchema));
      const given = source?.renamed === name ? { ...written, name } : written;
      if (available.length > 0) refuseAny(name, rolloutFolderProblems(given, available));
      const { shadow } = rolloutVersions(given);
      const newest = selectVersions(given, available).findLast((version) => version !== shadow);
      const versionEntries = newest === undefined ? [] : await entriesOf(join(directory, String(newest)));
      if (available.length === 0 && !isEnsemble(given)) throw noVersionFolder(name);
      const backends = await findBackends(this.#options.backendDirectory);
      const config = withDefaults(given, { name, versionEntries }, backends);
      // An ensemble has no files, and Git does not keep its empty folder.
      const { keptVersions } = overrides;
      const versions = selectVersions(config, available.length > 0 ? available : [1], keptVersions);
      if (versions.length === 0) throw noVersionSelected(name, available);
      const origin = overrides.files ? "" : repository;
      return {
        folder,
        config,
        configFile,
        keptVersions,
        ...(await this.#track(origin, folder, versions, abort)),
      };
    } catch (error) {
      await folder[Symbol.asyncDispose]();
      throw configFile?.isEmpty ? invalid(`${configFile.path} is empty. ${messageOf(error)}`) : error;
    }
  }

  close(reason: Error): void {
    for (const repository of this.#repositories.values()) repository.close?.(reason);
  }

  async #readConfig({ directory, contents }: ModelFolder): Promise<ConfigFile | undefined> {
    const shown = contents?.address ?? directory;
    const file = await configIn(directory, this.#options.configName, shown);
    if (file || this.#options.autoComplete) return file;
    throw invalid(`${shown}/${CONFIG_FILE} is missing. Add it, or drop --disable-auto-complete-config.`);
  }

  async #track(
    origin: string,
    { directory, contents }: ModelFolder,
    versions: readonly number[],
    abort: AbortSignal | undefined,
  ): Promise<Pick<Snapshot, "versions" | "hasChanged">> {
    if (contents) {
      const common = origin + contents.digestOf(await sharedFiles(directory));
      return {
        versions: new Map(
          versions.map((version) => [version, common + contents.digestOf([String(version)])]),
        ),
        hasChanged: async () => !(await contents.isIntact()),
      };
    }
    if (!this.#options.tracksChanges) {
      const readAtMs = Date.now();
      const wasTouched = async (version: number): Promise<boolean> =>
        touchedSince(readAtMs, directory, [...(await sharedFiles(directory)), String(version)]);
      return {
        versions: new Map(versions.map((version) => [version, ""])),
        hasChanged: (version) => wasTouched(version).catch(() => true),
      };
    }
    const digestsOf = async (wanted: readonly number[]): Promise<Map<number, string>> => {
      // The same files in another place count as others, because instances restart from their own place.
      const common = origin + (await this.#fingerprints.of(directory, await sharedFiles(directory), abort));
      const digests = new Map<number, string>();
      for (const version of wanted) {
        digests.set(version, common + (await this.#fingerprints.of(directory, [String(version)], abort)));
      }
      return digests;
    };
    const found = await digestsOf(versions);
    return {
      versions: found,
      hasChanged: (version) =>
        digestsOf([version]).then(
          (now) => now.get(version) !== found.get(version),
          () => !abort?.aborted,
        ),
    };
  }
}

/** What all versions can depend on. A configuration is compared by what it says, so a comment is no change. */
async function sharedFiles(directory: string): Promise<string[]> {
  const isShared = (name: string): boolean =>
    !VERSION.test(name) && name !== CONFIG_FILE && !name.startsWith(".");
  const shared = (await readdir(directory)).filter(isShared);
  if (!shared.includes(CONFIGS_FOLDER)) return shared;
  const others = await readdir(join(directory, CONFIGS_FOLDER)).catch(() => []);
  return [
    ...shared.filter((name) => name !== CONFIGS_FOLDER),
    ...others.filter((name) => !name.endsWith(".pbtxt")).map((name) => join(CONFIGS_FOLDER, name)),
  ];
}

export async function versionsIn(directory: string): Promise<number[]> {
  return (await foldersIn(directory)).filter((each) => VERSION.test(each)).map(Number);
}

export async function entriesOf(directory: string): Promise<{ name: string; isDirectory: boolean }[]> {
  const names = (await readdir(directory)).filter(
    (name) =>
      name.startsWith("model.") ||
      BACKENDS.some(({ formats }) =>
        formats.some(({ filename, pattern }) => filename === name || pattern?.test(name)),
      ),
  );
  return Promise.all(
    names.map(async (name) => ({ name, isDirectory: await isFolder(join(directory, name)) })),
  );
}

function noVersionFolder(name: string): Error {
  const remedy = VERSION.test(name)
    ? "The repository looks like one model's folder: give the folder above it, or use 'despina serve'."
    : `Put its files in ${quote(`${name}/1/`)}.`;
  return invalid(
    `at least one version must be available under the version policy of model ${quote(name)}, but it has no ` +
      `version folder. ${remedy}`,
  );
}

function noVersionSelected(name: string, available: readonly number[]): Error {
  return invalid(
    `at least one version must be available under the version policy of model ${quote(name)}. Its folders ` +
      `are ${available.join(", ")}: change 'version_policy'.`,
  );
}
