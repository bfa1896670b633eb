import { setMaxListeners } from "node:events";
import { join } from "node:path";
import { withDeadline } from "../../base/abort.ts";
import { type Clock, US_PER_SECOND } from "../../base/clock.ts";
import { Scope } from "../../base/scope.ts";
import { Semaphore } from "../../base/semaphore.ts";
import { invalid, quote, StatusError, unavailable } from "../../base/status.ts";
import type { ScratchFolder } from "../../worker/reaper.ts";
import { isClutter } from "../clutter.ts";
import { ModelFolder } from "../folder.ts";
import { isModelName, type Repository } from "../repository.ts";
import type { Bucket, Depth } from "./bucket.ts";
import { LocalCopy } from "./copy.ts";
import type { ObjectList } from "./driver.ts";
import { explained, ObjectChanged } from "./failures.ts";
import { addressOf, type CloudLocation } from "./location.ts";
import { Manifest } from "./manifest.ts";

export interface CloudOptions {
  readonly clock: Clock;
  readonly downloadTimeoutSecs: number;
  /**
   * Whether each model's newest copy stays for as long as the store has the model. Without it, every poll
   * would download again what nothing holds: an ensemble, or a model that fails to load.
   */
  readonly isPolled: boolean;
  scratchFolder(): Promise<ScratchFolder>;
}

interface HeldCopy {
  readonly copy: LocalCopy;
  readonly folder: ModelFolder;
}

const LISTINGS_AT_ONCE = 16;
const MODELS_AT_ONCE = 4;
const LISTING_TIMEOUT_SECS = 120;
/** For a model whose objects change while they are downloaded. */
const ROUNDS = 3;

/** Models in a bucket. Each load gets a local copy of what one listing showed. */
export class CloudRepository implements Repository {
  readonly location: string;
  readonly #url: CloudLocation;
  readonly #bucket: Bucket;
  readonly #options: CloudOptions;
  readonly #listings = new Semaphore(LISTINGS_AT_ONCE);
  readonly #downloads = new Semaphore(MODELS_AT_ONCE);
  readonly #closing = new AbortController();
  /** By model, the copies that something holds. */
  readonly #copies = new Map<string, Set<HeldCopy>>();
  readonly #keptForPolls = new Map<string, AsyncDisposable>();
  #hasBeenFound = false;

  constructor(url: CloudLocation, bucket: Bucket, options: CloudOptions) {
    this.location = url.text;
    this.#url = url;
    this.#bucket = bucket;
    this.#options = options;
    setMaxListeners(LISTINGS_AT_ONCE + MODELS_AT_ONCE, this.#closing.signal);
  }

  async list(): Promise<string[]> {
    const { objects, folders } = await this.#list("", "shallow");
    // A bucket has no folders, so a mistyped path looks like an empty one. Later on, it is one.
    this.#hasBeenFound ||= objects.length + folders.length > 0 || this.#url.prefix === "";
    if (!this.#hasBeenFound) {
      throw invalid(
        `the model repository ${quote(this.location)} holds no object. Correct the path, or upload a model. ` +
          `To start without one, create the empty object ${quote(this.#url.prefix)}.`,
      );
    }
    const names = new Set(folders.map((folder) => folder.slice(0, -1)));
    for (const name of this.#keptForPolls.keys()) if (!names.has(name)) await this.#keep(name, undefined);
    return [...names].filter((name) => isModelName(name) && !isClutter(name));
  }

  async has(name: string): Promise<boolean> {
    return (await this.#list(`${name}/`, "first")).objects.length > 0;
  }

  async open(name: string): Promise<ModelFolder> {
    const manifest = await this.#manifest(name);
    const folder = (await this.#share(name, manifest)) ?? (await this.#download(name, manifest));
    if (this.#options.isPolled) await this.#keep(name, folder.hold());
    return folder;
  }

  /** What is kept for polls goes with the reaper's other folders. */
  close(reason: Error): void {
    this.#closing.abort(reason);
    this.#bucket[Symbol.dispose]();
  }

  async #manifest(name: string): Promise<Manifest> {
    const { objects } = await this.#list(`${name}/`, "deep");
    if (objects.length > 0) return new Manifest(name, objects);
    throw invalid(`${quote(addressOf(this.#url, name))} has just been deleted. Upload it again.`);
  }

  async #share(name: string, { digest }: Manifest): Promise<ModelFolder | undefined> {
    for (const { copy, folder } of this.#copies.get(name) ?? []) {
      if (copy.manifest.digest === digest && (await copy.isIntact()) && folder.isHeld) return folder.share();
    }
    return undefined;
  }

  #download(name: string, manifest: Manifest): Promise<ModelFolder> {
    const address = quote(addressOf(this.#url, name));
    const seconds = this.#options.downloadTimeoutSecs;
    const late = `the download of ${address} took over ${seconds} s. Check the store, or raise --model-load-timeout-secs.`;
    return this.#run(this.#downloads, seconds, late, (abort) =>
      this.#copyUntilSettled(name, manifest, abort),
    ).catch((error: unknown) => {
      throw error instanceof StatusError ? error : explained(`copy ${address}`, this.#url, error);
    });
  }

  /** A bucket has no transactions. A copy counts only if the listings before and after it agree. */
  async #copyUntilSettled(name: string, first: Manifest, abort: AbortSignal): Promise<ModelFolder> {
    await using borrowed = new Scope();
    const others: LocalCopy[] = [];
    for (const { copy, folder } of this.#copies.get(name) ?? []) {
      borrowed.use(folder.hold());
      others.push(copy);
    }
    const address = addressOf(this.#url, name);
    for (let round = 0, manifest = first; round < ROUNDS; round++) {
      const held = this.#newCopy(name, address, manifest, await this.#options.scratchFolder());
      borrowed.use(held.folder);
      let isWhole = true;
      await held.copy.fill(this.#bucket, others, abort).catch((error: unknown) => {
        if (!(error instanceof ObjectChanged)) throw error;
        isWhole = false;
      });
      manifest = await this.#manifest(name);
      if (isWhole && manifest.digest === held.copy.manifest.digest) {
        this.#copies.set(name, (this.#copies.get(name) ?? new Set()).add(held));
        return held.folder.share();
      }
      others.push(held.copy);
    }
    throw unavailable(
      `the objects of ${quote(address)} kept changing during their download. Load it when the upload has ended.`,
    );
  }

  #newCopy(name: string, address: string, manifest: Manifest, scratch: ScratchFolder): HeldCopy {
    const copy = new LocalCopy(address, join(scratch.path, name), manifest);
    const remove = (): PromiseLike<void> => {
      const copies = this.#copies.get(name);
      copies?.delete(held);
      if (copies?.size === 0) this.#copies.delete(name);
      return scratch[Symbol.asyncDispose]();
    };
    const held = { copy, folder: new ModelFolder(copy.directory, { [Symbol.asyncDispose]: remove }, copy) };
    return held;
  }

  async #keep(name: string, hold: AsyncDisposable | undefined): Promise<void> {
    await using _before = this.#keptForPolls.get(name);
    if (hold) this.#keptForPolls.set(name, hold);
    else this.#keptForPolls.delete(name);
  }

  #list(prefix: string, depth: Depth): Promise<ObjectList> {
    const late = `listing ${quote(addressOf(this.#url, prefix))} took over ${LISTING_TIMEOUT_SECS} s. Check the store.`;
    return this.#run(this.#listings, LISTING_TIMEOUT_SECS, late, (abort) =>
      this.#bucket.list(prefix, depth, abort),
    );
  }

  /** The time counts from when the job has its permit. */
  #run<T>(
    permits: Semaphore,
    seconds: number,
    late: string,
    job: (abort: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const { clock } = this.#options;
    return permits.run(() =>
      withDeadline(clock, seconds * US_PER_SECOND, () => unavailable(late), this.#closing.signal, job),
    );
  }
}
