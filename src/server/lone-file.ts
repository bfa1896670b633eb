import { mkdir, readdir, symlink } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { create } from "@bufbuild/protobuf";
import type { Log } from "../base/log.ts";
import { givenConfigToJson } from "../config/json.ts";
import type { LoadOverrides } from "../contract/models.ts";
import { ModelConfigSchema } from "../generated/model_config_pb.ts";
import { type ConfigFile, configIn } from "../repository/config-file.ts";
import { Fingerprints, touchedSince } from "../repository/fingerprints.ts";
import { LocalRepository, type Repository } from "../repository/repository.ts";
import { RepositoryStore, type Snapshot, type Store, type StoreOptions } from "../repository/store.ts";
import type { LoneModel } from "./options.ts";
import { watchedFiles } from "./watched-files.ts";

type LoneFile = Extract<LoneModel, { kind: "file" }>;

const NUMBER = /^\d+$/;

/** Where a lone file's config.pbtxt and labels are: beside it, or above it if it is in a version folder. */
export function homeOf(file: string): string {
  const folder = dirname(file);
  return NUMBER.test(basename(folder)) ? dirname(folder) : folder;
}

/**
 * Adds a lone file to the models of a store. Backends see an ordinary model folder, made of links: its
 * version 1 is the folder that holds the file, so nothing is copied and nothing is written there.
 */
export class LoneFileStore implements Store {
  readonly #file: LoneFile;
  readonly #others: Store;
  readonly #options: StoreOptions;
  readonly #scratch: string;
  readonly #linked: Store;
  readonly #links = new Set<string>();
  readonly #fingerprints = new Fingerprints();

  constructor(file: LoneFile, scratch: string, others: Store, options: StoreOptions) {
    this.#file = file;
    this.#others = others;
    this.#options = options;
    this.#scratch = scratch;
    // The file may lie among anything, so a digest of its whole folder would be slow and ever changing.
    this.#linked = new RepositoryStore([new LocalRepository(scratch)], { ...options, tracksChanges: false });
  }

  async list(): Promise<Map<string, string[]>> {
    const { name, path } = this.#file;
    const found = await this.#others.list();
    return found.set(name, [path, ...(found.get(name) ?? [])]);
  }

  async locate(name: string): Promise<string[]> {
    return [...(name === this.#file.name ? [this.#file.path] : []), ...(await this.#others.locate(name))];
  }

  add(repository: Repository): Disposable {
    return this.#others.add(repository);
  }

  close(reason: Error): void {
    this.#others.close?.(reason);
  }

  async read(
    repository: string,
    name: string,
    overrides: LoadOverrides,
    abort?: AbortSignal,
  ): Promise<Snapshot> {
    const { path, backend } = this.#file;
    if (repository !== path || overrides.files) return this.#others.read(repository, name, overrides, abort);
    await this.#link();
    const readAtMs = Date.now();
    const digest = this.#options.tracksChanges
      ? await this.#fingerprints.of(dirname(path), await watchedFiles(path, backend), abort)
      : "";
    const configFile = overrides.config ? undefined : await this.#configFile();
    const config = overrides.config ?? this.#config(configFile);
    return {
      ...(await this.#linked.read(this.#scratch, name, { config }, abort)),
      configFile,
      versions: new Map([[1, digest]]),
      hasChanged: async () =>
        touchedSince(readAtMs, dirname(path), await watchedFiles(path, backend)).catch(() => true),
    };
  }

  /** A log in which tracebacks and errors point to the user's files, not to the links. */
  namingRealFiles(log: Log): Log {
    const { name, path } = this.#file;
    const linked = join(this.#scratch, name);
    const real = (message: string): string =>
      message
        .replaceAll(`${linked}/1/`, () => join(dirname(path), "/"))
        .replaceAll(linked, () => homeOf(path));
    return {
      error: (message) => log.error(real(message)),
      warn: (message) => log.warn(real(message)),
      info: (message) => log.info(real(message)),
      verbose: (message) => log.verbose(real(message)),
    };
  }

  /** One that names another backend is meant for another file. */
  async #configFile(): Promise<ConfigFile | undefined> {
    const { path, backend } = this.#file;
    const file = await configIn(homeOf(path), this.#options.configName);
    return file && ["", backend].includes(file.config.backend) ? file : undefined;
  }

  #config(file: ConfigFile | undefined): string {
    const { name, path, backend } = this.#file;
    return givenConfigToJson(file?.config ?? create(ModelConfigSchema), {
      name,
      backend,
      defaultModelFilename: basename(path),
      versionPolicy: undefined,
    });
  }

  async #link(): Promise<void> {
    const { name, path } = this.#file;
    const folder = join(this.#scratch, name);
    const home = homeOf(path);
    const entries = (await readdir(home)).filter((entry) => !NUMBER.test(entry) && !entry.startsWith("."));
    await mkdir(folder, { recursive: true });
    for (const entry of ["1", ...entries].filter((each) => !this.#links.has(each))) {
      await symlink(entry === "1" ? dirname(path) : join(home, entry), join(folder, entry));
      this.#links.add(entry);
    }
  }
}
