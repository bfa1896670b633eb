import { isAbsolute, relative, resolve } from "node:path";
import type { KeyUse } from "../../access/key-use.ts";
import { invalid, quote, StatusError } from "../../base/status.ts";
import { ModelLocks } from "../../lifecycle/model-locks.ts";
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
  readonly #models = new Map<string, LoadedModel>();
  /** SageMaker takes 409 for "loaded" and 404 for "gone". Neither is sure while a change is under way. */
  readonly #locks = new ModelLocks();

  constructor(service: Service, directory: string) {
    this.#service = service;
    this.#directory = resolve(directory);
  }

  list(key?: KeyUse): ModelListing[] {
    return [...this.#models.values()]
      .filter(({ servedAs }) => key?.allows(servedAs) !== false)
      .map(({ modelName, modelUrl }) => ({ modelName, modelUrl }));
  }

  describe(name: string, key?: KeyUse): ModelListing {
    return { modelName: name, modelUrl: this.#loaded(name, key).modelUrl };
  }

  servedAs(name: string, key?: KeyUse): string {
    return this.#loaded(name, key).servedAs;
  }

  /** SageMaker's `name` is a hash. `target` is the archive's key, which says more, but may have slashes. */
  async load(name: string, url: string, target: string | undefined): Promise<void> {
    const folder = this.#folderAt(url);
    const servedAs = target !== undefined && isModelName(target) ? target : name;
    await this.#locks.take(name, [], async () => {
      if (this.#models.has(name))
        throw new StatusError("ALREADY_EXISTS", `model ${quote(name)} is loaded already. Unload it first.`);
      const modelUrl = await this.#service.mountModel(servedAs, folder);
      this.#models.set(name, { modelName: name, modelUrl, servedAs });
    });
  }

  /** Resolves once the memory is free, since SageMaker then loads another model in its place. */
  unload(name: string, key?: KeyUse): Promise<void> {
    return this.#locks.take(name, [], async () => {
      const { servedAs } = this.#loaded(name, key);
      this.#models.delete(name);
      await this.#service.unmountModel(servedAs);
    });
  }

  #loaded(name: string, key: KeyUse | undefined): LoadedModel {
    const model = this.#models.get(name);
    key?.permit(model?.servedAs ?? name);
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
