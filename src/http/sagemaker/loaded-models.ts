import { isAbsolute, relative, resolve } from "node:path";
import { invalid, quote, StatusError } from "../../base/status.ts";
import { isModelName } from "../../repository/repository.ts";
import type { Service } from "../../service/api.ts";

export interface ModelListing {
  readonly modelName: string;
  readonly modelUrl: string;
}

interface LoadedModel extends ModelListing {
  /** Its name in the server, and so in logs, metrics and answers. */
  readonly servedAs: string;
}

/** The models of a multi-model endpoint, by the names that SageMaker gives them. */
export class LoadedModels {
  readonly #service: Service;
  readonly #directory: string;
  /** Undefined while it loads or unloads. */
  readonly #models = new Map<string, LoadedModel | undefined>();

  constructor(service: Service, directory: string) {
    this.#service = service;
    this.#directory = resolve(directory);
  }

  list(): ModelListing[] {
    return [...this.#models.values()].flatMap((model) => (model ? [this.describe(model.modelName)] : []));
  }

  describe(name: string): ModelListing {
    return { modelName: name, modelUrl: this.#loaded(name).modelUrl };
  }

  servedAs(name: string): string {
    return this.#loaded(name).servedAs;
  }

  /** SageMaker's `name` is a hash. `target` is the archive's key, which says more, but may have slashes. */
  async load(name: string, url: string, target: string | undefined): Promise<void> {
    const folder = this.#folderAt(url);
    if (this.#models.has(name)) {
      throw new StatusError("ALREADY_EXISTS", `model ${quote(name)} is loaded already. Unload it first.`);
    }
    const servedAs = target !== undefined && isModelName(target) ? target : name;
    this.#models.set(name, undefined);
    try {
      const modelUrl = await this.#service.mountModel(servedAs, folder);
      this.#models.set(name, { modelName: name, modelUrl, servedAs });
    } catch (error) {
      this.#models.delete(name);
      throw error;
    }
  }

  /** Resolves once the memory is free, since SageMaker then loads another model in its place. */
  async unload(name: string): Promise<void> {
    const { servedAs } = this.#loaded(name);
    this.#models.set(name, undefined);
    await this.#service.unmountModel(servedAs).finally(() => this.#models.delete(name));
  }

  #loaded(name: string): LoadedModel {
    const model = this.#models.get(name);
    if (model) return model;
    throw new StatusError("NOT_FOUND", `model ${quote(name)} is not loaded. Load it with POST /models.`);
  }

  #folderAt(url: string): string {
    const inside = isAbsolute(url) ? relative(this.#directory, url) : "";
    if (/^(?!\.\.\/)[^/\0]+\/model(?:\/[^/\0]+)?$/.test(inside)) return resolve(url);
    throw invalid(
      `Invalid "url" ${quote(url)}: expected a path of the form ${this.#directory}/<hash>/model[/<subdir>]`,
    );
  }
}
