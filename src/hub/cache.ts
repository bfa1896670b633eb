import { createHash, randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { link, mkdir, rename, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { cacheFolder } from "../base/cache-folder.ts";
import { claim } from "../base/file-lock.ts";
import { Scope } from "../base/scope.ts";
import { invalid, messageOf, quote, StatusError, unavailable } from "../base/status.ts";
import { commitPaths, modelFolder, readListing, storedListings } from "./cache-layout.ts";
import { HubClient, type HubFile, type HubSnapshot } from "./client.ts";
import { download, hasDigest, isWhole } from "./download.ts";
import type { HubFiles } from "./files.ts";
import { isOn, libraryCache } from "./home.ts";
import { copyFromLibrary, findInLibrary } from "./library-cache.ts";
import { DEFAULT_REVISION, isCommit, labelOf, type Reference } from "./reference.ts";
import { type HubReport, LEAST_SHOWN_BYTES } from "./report.ts";

export interface HubModel extends HubFiles {
  readonly commit: string;
  readonly baseModel: string | undefined;
  /** Whether the hub was asked, and answered. */
  readonly isFresh: boolean;
}

/** A prune that has just ended takes the lock's file with it. */
const MAX_CLAIM_ATTEMPTS = 5;

/**
 * Hub models on the local disk, as cache-layout.ts has them. Until it is disposed, no prune removes a commit that it
 * has opened. Each quantisation has a listing of its own, so that fetching a newer one leaves the others usable offline.
 */
export class HubCache implements AsyncDisposable {
  readonly #owned = new Scope();
  readonly #libraryCache: string;
  readonly #root: string;
  readonly #client: HubClient;
  readonly #offline: boolean;
  readonly #report: HubReport;
  /** What `remember` writes, by the file that each belongs in. */
  readonly #fresh = new Map<string, object>();

  constructor(env: NodeJS.ProcessEnv, report: HubReport) {
    this.#root = cacheFolder("hub", env);
    this.#client = this.#owned.use(new HubClient(env, report));
    this.#libraryCache = libraryCache(env);
    this.#offline = isOn(env.HF_HUB_OFFLINE);
    this.#report = report;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#owned[Symbol.asyncDispose]();
  }

  /** Asks the hub what the revision is now, unless it is `settled` and the cache knows it. */
  async open(reference: Reference, settled: boolean): Promise<HubModel> {
    const { isFresh = false, ...listing } = await this.#listing(reference, settled);
    const { commit, baseModel, pipelineTag, files } = listing;
    await this.#claim(reference, commit);
    // Only now: until the claim, a prune could remove the listing that was stored.
    if (isFresh) await this.#noteIfNew(reference, listing);
    const byPath = new Map(files.map((file) => [file.path, file]));
    return {
      label: labelOf(reference),
      id: reference.id,
      name: reference.id.replace(/^.*\//, ""),
      paths: [...byPath.keys()],
      commit,
      baseModel,
      isFresh,
      pipelineTag,
      locate: (path) => this.#fetch({ id: reference.id, revision: commit }, byPath.get(path) as HubFile),
    };
  }

  /**
   * For a model that is only consulted. That the hub does not offer it is remembered like any answer. Other
   * failures are thrown: a bad connection must not change what a pipeline computes.
   */
  async openIfOffered(id: string, settled: boolean): Promise<HubModel | undefined> {
    const reference = { id, revision: DEFAULT_REVISION };
    const absence = `${this.#listingFile(reference)}.absent`;
    const isUnknown = !(await readListing(this.#listingFile(reference)));
    if (settled && isUnknown && existsSync(absence)) return undefined;
    try {
      return await this.open(reference, settled);
    } catch (error) {
      if (!(error instanceof StatusError) || error.code !== "NOT_FOUND") throw error;
      this.#report.warn(error.message);
      this.#fresh.set(absence, {});
      return undefined;
    }
  }

  /** Call it once all files are there, so that half an update never replaces a model that works offline. */
  async remember(): Promise<void> {
    for (const [file, listing] of this.#fresh) {
      const draft = `${file}.${randomUUID()}`;
      try {
        await mkdir(dirname(file), { recursive: true });
        await writeFile(draft, JSON.stringify(listing));
        await rename(draft, file);
      } catch (error) {
        this.#report.warn(`the model may not load offline: ${messageOf(error)}`);
      }
    }
  }

  /** A cache that cannot be written serves all the same. */
  async #claim(reference: Reference, commit: string): Promise<void> {
    const { lock, pin } = commitPaths(this.#folderOf(reference), commit);
    try {
      for (let attempt = 0; attempt < MAX_CLAIM_ATTEMPTS; attempt++) {
        await mkdir(dirname(lock), { recursive: true }).catch(() => {});
        const held = await claim(lock, { create: true });
        if (!held) continue;
        this.#owned.use(held);
        if (isCommit(reference.revision)) await writeFile(pin, "");
        return;
      }
    } catch (error) {
      if (error instanceof StatusError) throw error;
    }
  }

  async #noteIfNew(reference: Reference, listing: HubSnapshot): Promise<void> {
    if (JSON.stringify(listing) === JSON.stringify(await readListing(this.#listingFile(reference)))) return;
    for (const revision of [listing.commit, reference.revision]) {
      this.#fresh.set(this.#listingFile({ ...reference, revision }), listing);
    }
  }

  async #listing(reference: Reference, settled: boolean): Promise<HubSnapshot & { isFresh?: true }> {
    const own = await readListing(this.#listingFile(reference));
    // One file can be asked for in several ways: by default, by its quantisation and by its name.
    const known = own ?? (await this.#listings(reference, reference.revision))[0];
    if (known && (settled || this.#offline)) return known;
    if (this.#offline) throw this.#notCached(labelOf(reference));
    try {
      return { ...(await this.#client.list(reference, !known)), isFresh: true };
    } catch (error) {
      if (!known) throw error;
      this.#report.warn(`using the cached ${labelOf(reference)}, because ${messageOf(error)}`);
      return known;
    }
  }

  async #fetch(model: Reference, file: HubFile): Promise<string> {
    const paths = commitPaths(this.#folderOf(model), model.revision);
    const [partial, target] = [join(paths.partial, file.path), join(paths.files, file.path)];
    if (await isWhole(target, file)) return target;
    // Most commits change only a model's page.
    for (const earlier of hasDigest(file) ? await this.#listings(model) : []) {
      if (!earlier.files.some(({ path, digest }) => path === file.path && digest === file.digest)) continue;
      await share(join(commitPaths(this.#folderOf(model), earlier.commit).files, file.path), target);
      if (await isWhole(target, file)) return target;
    }
    if (await this.#takeFromLibrary(model, file, partial, target)) return target;
    if (this.#offline) throw this.#notCached(`${quote(file.path)} of ${model.id}`);
    using progress = this.#report.downloading(`${model.id}/${file.path}`, file.size);
    try {
      await download({ client: this.#client, model, file, progress }, partial, target);
    } catch (error) {
      if (error instanceof StatusError) throw error;
      throw invalid(
        `cannot write to the cache: ${messageOf(error)}. Set XDG_CACHE_HOME to a folder that has room.`,
      );
    }
    return target;
  }

  async #takeFromLibrary(model: Reference, file: HubFile, partial: string, target: string): Promise<boolean> {
    const found = await findInLibrary(this.#libraryCache, model, file);
    if (!found) return false;
    if (file.size >= LEAST_SHOWN_BYTES)
      this.#report.info(`copying ${model.id}/${file.path} from ${this.#libraryCache}`);
    try {
      await copyFromLibrary(found, partial, target);
      return true;
    } catch (error) {
      this.#report.warn(`cannot use ${quote(found.source)} for ${quote(file.path)}: ${messageOf(error)}`);
      return false;
    }
  }

  #notCached(what: string): StatusError {
    return unavailable(`${what} is not in the cache at ${this.#root}. Run once without HF_HUB_OFFLINE.`);
  }

  #folderOf({ id }: Reference): string {
    return modelFolder(this.#root, id);
  }

  #listingFile(reference: Reference): string {
    const { revision, quant } = reference;
    // A digest, because a file's name may be too long to be part of another.
    const variant =
      quant === undefined || isCommit(revision)
        ? ""
        : `@${createHash("sha256").update(quant.toUpperCase()).digest("hex").slice(0, 16)}`;
    return join(this.#folderOf(reference), "revisions", `${encodeURIComponent(revision)}${variant}.json`);
  }

  /** All that are remembered of a model, or of one revision of it. */
  async #listings(model: Reference, revision?: string): Promise<HubSnapshot[]> {
    return (await storedListings(this.#folderOf(model)))
      .filter((stored) => revision === undefined || stored.revision === encodeURIComponent(revision))
      .map(({ listing }) => listing);
  }
}

/** Where that fails, as on a disk without hard links, the file is downloaded. */
async function share(source: string, target: string): Promise<void> {
  await mkdir(dirname(target), { recursive: true })
    .then(() => link(source, target))
    .catch(() => {});
}
