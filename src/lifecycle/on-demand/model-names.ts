import { type Clock, US_PER_SECOND, within } from "../../base/clock.ts";
import type { Log } from "../../base/log.ts";
import { messageOf, unavailable } from "../../base/status.ts";
import type { Store } from "../../repository/store.ts";

const FRESH_US = US_PER_SECOND;
const PROBE_WAIT_US = 2 * US_PER_SECOND;

/** The names that can be loaded. However many are asked for, the repositories are read once a second at most. */
export class ModelNames {
  readonly #store: Store;
  readonly #clock: Clock;
  readonly #log: Log;
  #names: ReadonlySet<string> | undefined;
  #reading: Promise<void> | undefined;
  #readOrOverdue: Promise<unknown> | undefined;
  #staleAtUs = 0;

  constructor({ store, clock, log }: { store: Store; clock: Clock; log: Log }) {
    this.#store = store;
    this.#clock = clock;
    this.#log = log;
  }

  /** Throws only if the repositories have never been read. */
  async has(name: string): Promise<boolean> {
    this.#refresh();
    await this.#reading;
    if (!this.#names) throw unavailable("the model repository cannot be read. The server's log says why.");
    return this.#names.has(name);
  }

  /** For probes, which cannot wait for a store that stalls: the list before then answers, if there is one. */
  async probablyHas(name: string): Promise<boolean> {
    this.#refresh();
    await this.#readOrOverdue;
    return this.#names?.has(name) ?? false;
  }

  #refresh(): void {
    if (this.#clock.nowUs() < this.#staleAtUs) return;
    this.#reading = this.#read();
    this.#readOrOverdue = within(this.#clock, PROBE_WAIT_US, this.#reading);
  }

  async #read(): Promise<void> {
    this.#staleAtUs = Number.POSITIVE_INFINITY;
    try {
      this.#names = new Set((await this.#store.list()).keys());
    } catch (error) {
      this.#log.warn(`the list of models is not up to date: ${messageOf(error)}`);
    }
    this.#staleAtUs = this.#clock.nowUs() + FRESH_US;
  }
}
