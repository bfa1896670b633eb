import { basename, dirname, join } from "node:path";
import { stepModels } from "../config/tensor-specs.ts";
import { configIn } from "../repository/config-file.ts";
import type { ModelFolder } from "../repository/folder.ts";
import { LocalRepository, type Repository } from "../repository/repository.ts";

/** One model's folder as a repository. An ensemble brings its steps, from the folders beside it. */
export class LoneFolder implements Repository {
  readonly location: string;
  readonly #parent: LocalRepository;
  readonly #configName: string | undefined;
  /** By model. While a configuration is empty or does not parse, its earlier steps stay loaded. */
  readonly #steps = new Map<string, readonly string[]>();

  /** `path` is absolute. */
  constructor(path: string, configName: string | undefined) {
    this.location = path;
    this.#parent = new LocalRepository(dirname(path));
    this.#configName = configName;
  }

  async list(): Promise<string[]> {
    const names = new Set([basename(this.location)]);
    for (const name of names) {
      const file = await configIn(join(this.#parent.location, name), this.#configName).catch(() => {});
      if (file && !file.isEmpty) this.#steps.set(name, stepModels(file.config));
      for (const step of this.#steps.get(name) ?? []) {
        if (step === basename(step) && !/^\.*$/.test(step) && (await this.#parent.has(step))) names.add(step);
      }
    }
    return [...names];
  }

  async has(name: string): Promise<boolean> {
    return (await this.list()).includes(name);
  }

  open(name: string): Promise<ModelFolder> {
    return this.#parent.open(name);
  }
}
