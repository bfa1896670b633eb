import { invalid, quote, StatusError } from "../base/status.ts";
import { MountedFolder } from "../repository/mounted-folder.ts";
import { checkModelName } from "../repository/repository.ts";
import type { Store } from "../repository/store.ts";
import type { Catalog } from "./catalog.ts";
import type { ModelControl } from "./control.ts";
import type { ModelEntry } from "./entry.ts";

interface Mount {
  readonly folder: MountedFolder;
  /** Its place in the store. */
  readonly added: Disposable;
}

/** The folders outside the repositories that are served, each under a name that its loader chose. */
export class Mounts {
  readonly #store: Store;
  readonly #catalog: Catalog;
  readonly #control: ModelControl;
  readonly #namespacing: boolean;
  readonly #mounts = new Map<string, Mount>();

  constructor(store: Store, catalog: Catalog, control: ModelControl, namespacing: boolean) {
    this.#store = store;
    this.#catalog = catalog;
    this.#control = control;
    this.#namespacing = namespacing;
  }

  /** Loads the model, and returns the repository that it lies in. A failure leaves nothing behind. */
  async mount(name: string, path: string): Promise<string> {
    checkModelName(name);
    const folder = await MountedFolder.open(path, name);
    const listed = await this.#store.list();
    for (const each of folder.folders.keys()) this.#checkFree(each, folder, listed.get(each) ?? []);
    this.#mounts.set(name, { folder, added: this.#store.add(folder) });
    try {
      await this.#control.load(name, {}, [], "mount");
    } catch (error) {
      await this.unmount(name);
      throw error;
    }
    return folder.location;
  }

  /** Resolves once all the folder's models have been torn down. */
  async unmount(name: string): Promise<void> {
    const mount = this.#mounts.get(name);
    if (!mount) return;
    const { folder, added } = mount;
    added[Symbol.dispose]();
    const isOwn = ({ namespace }: ModelEntry): boolean => !this.#namespacing || namespace === folder.location;
    const entries = [...folder.folders.keys()].flatMap((each) => this.#catalog.named(each).filter(isOwn));
    try {
      // The main model drains first, since its requests may still call the others by name.
      await this.#tearDown(entries.filter((entry) => entry.name === name));
      await this.#tearDown(entries.filter((entry) => entry.name !== name));
      // A step of a common name would otherwise gather an entry for every folder that was ever mounted.
      for (const entry of entries) this.#catalog.forget(entry);
    } finally {
      this.#mounts.delete(name);
    }
  }

  async #tearDown(entries: readonly ModelEntry[]): Promise<void> {
    await Promise.all(entries.map((entry) => this.#control.remove(entry)));
    await Promise.all(entries.flatMap(({ retiring }) => [...retiring.values()]));
  }

  /** Only steps may share a name, each in its namespace: nobody could tell two main models apart. */
  #checkFree(name: string, folder: MountedFolder, repositories: readonly string[]): void {
    const mounted = Array.from(this.#mounts.values(), (mount) => mount.folder);
    const sharing = mounted.filter(({ folders }) => folders.has(name));
    const isElsewhere =
      repositories.some((location) => !mounted.some((each) => each.location === location)) ||
      this.#catalog.named(name).some(({ isLoaded, isOverridden }) => isLoaded && isOverridden);
    if (!isElsewhere && sharing.length === 0) return;
    const taken = `there is a model ${quote(name)} already`;
    if (name === folder.renamed) throw new StatusError("ALREADY_EXISTS", `${taken}. Unload it first.`);
    if (isElsewhere || this.#mounts.has(name)) throw invalid(`${taken}. Rename the step.`);
    if (!this.#namespacing) throw invalid(`${taken}. Rename the step, or use --model-namespacing=true.`);
  }
}
