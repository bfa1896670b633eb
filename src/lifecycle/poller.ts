import { type Timer, US_PER_SECOND } from "../base/clock.ts";
import { messageOf } from "../base/status.ts";
import type { Catalog } from "./catalog.ts";
import type { ModelControl } from "./control.ts";
import type { LifecycleParts } from "./parts.ts";

/** Makes what is loaded follow the repositories. */
export class Poller implements Disposable {
  readonly #control: ModelControl;
  readonly #catalog: Catalog;
  readonly #parts: LifecycleParts;
  readonly #intervalUs: number;
  #timer: Timer | undefined;
  #stopped = false;

  constructor(control: ModelControl, catalog: Catalog, parts: LifecycleParts, intervalSecs: number) {
    this.#control = control;
    this.#catalog = catalog;
    this.#parts = parts;
    this.#intervalUs = intervalSecs * US_PER_SECOND;
    this.#pollLater();
  }

  [Symbol.dispose](): void {
    this.#stopped = true;
    this.#timer?.cancel();
  }

  #pollLater(): void {
    if (!this.#stopped) this.#timer = this.#parts.clock.after(this.#intervalUs, () => void this.#poll());
  }

  async #poll(): Promise<void> {
    try {
      const models = await this.#parts.store.list();
      if (!this.#stopped) this.#follow(models);
    } catch (error) {
      // A repository that is out of reach for a moment must not unload its models.
      this.#parts.log.warn(`nothing is loaded or unloaded in this poll: ${messageOf(error)}`);
    }
    this.#pollLater();
  }

  /** Does not wait, so that one slow load holds up no other. The loader logs the failures. */
  #follow(models: Map<string, string[]>): void {
    const control = this.#control;
    for (const entry of this.#catalog.all()) {
      const repositories = models.get(entry.name);
      const present = entry.namespace === undefined ? repositories : repositories?.includes(entry.namespace);
      if (!present && !entry.isDormant && !control.isBusy(entry.name)) void control.remove(entry);
    }
    void control.loadAll(new Map([...models].filter(([name]) => !control.isBusy(name))), "poll");
  }
}
