import { createHash, randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { link, mkdir, readdir, readFile, rename, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { cacheFolder } from "../base/cache-folder.ts";
import { invalid, messageOf, quote, StatusError, unavailable } from "../base/status.ts";
import { HubClient, type HubFile, type HubSnapshot } from "./client.ts";
import { download, hasDigest, isWhole } from "./download.ts";
import type { HubFiles } from "./files.ts";
import { DEFAULT_REVISION, isCommit, labelOf, type Reference } from "./reference.ts";
import type { HubReport } from "./report.ts";

export interface HubModel extends HubFiles {
  readonly commit: string;
  readonly baseModel: string | undefined;
  /** Whether the hub was asked, and answered. */
  readonly isFresh: boolean;
}

/**
 * Hub models on the local disk. For each model, `files/COMMIT/` has whole files, `partial/COMMIT/` those that
 * are arriving, and `revisions/` the listing that each revision had when it was last fetched in full.
 * Each quantisation has a listing of its own, so that fetching a newer one leaves the others usable offline.
 */
export class HubCache {
  readonly #root: string;
  readonly #client: HubClient;
  readonly #offline: boolean;
  readonly #report: HubReport;
  /** What `remember` writes, by the file that each belongs in. */
  readonly #fresh = new Map<string, object>();

  constructor(env: NodeJS.ProcessEnv, report: HubReport) {
    this.#root = cacheFolder("hub", env);
    this.#client = new HubClient(env);
    this.#offline = /^(1|true|yes|on)$/i.test(env.HF_HUB_OFFLINE ?? "");
    this.#report = report;
  }

  /** Asks the hub what the revision is now, unless it is `settled` and the cache knows it. */
  async open(reference: Reference, settled: boolean): Promise<HubModel> {
    const {
      commit,
      baseModel,
      pipelineTag,
      files,
      isFresh = false,
    } = await this.#listing(reference, settled);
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

  async #listing(reference: Reference, settled: boolean): Promise<HubSnapshot & { isFresh?: true }> {
    const own = await readListing(this.#listingFile(reference));
    // One file can be asked for in several ways: by default, by its quantisation and by its name.
    const known = own ?? (await this.#listings(reference, reference.revision))[0];
    if (known && (settled || this.#offline)) return known;
    if (this.#offline) throw this.#notCached(labelOf(reference));
    try {
      const listing = await this.#client.list(reference);
      if (JSON.stringify(listing) !== JSON.stringify(own)) {
        for (const revision of [listing.commit, reference.revision]) {
          this.#fresh.set(this.#listingFile({ ...reference, revision }), listing);
        }
      }
      return { ...listing, isFresh: true };
    } catch (error) {
      if (!known) throw error;
      this.#report.warn(`using the cached ${labelOf(reference)}, because ${messageOf(error)}`);
      return known;
    }
  }

  async #fetch(model: Reference, file: HubFile): Promise<string> {
    const under = (folder: string): string => join(this.#folderOf(model), folder, model.revision, file.path);
    if (await isWhole(under("files"), file)) return under("files");
    // Most commits change only a model's page.
    for (const earlier of hasDigest(file) ? await this.#listings(model) : []) {
      if (!earlier.files.some(({ path, digest }) => path === file.path && digest === file.digest)) continue;
      await share(join(this.#folderOf(model), "files", earlier.commit, file.path), under("files"));
      if (await isWhole(under("files"), file)) return under("files");
    }
    if (this.#offline) throw this.#notCached(`${quote(file.path)} of ${model.id}`);
    using progress = this.#report.downloading(`${model.id}/${file.path}`, file.size);
    try {
      await download({ client: this.#client, model, file, progress }, under("partial"), under("files"));
    } catch (error) {
      if (error instanceof StatusError) throw error;
      throw invalid(
        `cannot write to the cache: ${messageOf(error)}. Set XDG_CACHE_HOME to a folder that has room.`,
      );
    }
    return under("files");
  }

  #notCached(what: string): StatusError {
    return unavailable(`${what} is not in the cache at ${this.#root}. Run once without HF_HUB_OFFLINE.`);
  }

  #folderOf({ id }: Reference): string {
    return join(this.#root, id.replace("/", "--"));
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
    const folder = join(this.#folderOf(model), "revisions");
    const found: HubSnapshot[] = [];
    for (const name of (await readdir(folder).catch(() => [])).sort()) {
      const [, encoded] = /^([^@]+)(@\w+)?\.json$/.exec(name) ?? [];
      if (!encoded || (revision !== undefined && encoded !== encodeURIComponent(revision))) continue;
      const listing = await readListing(join(folder, name));
      if (listing) found.push(listing);
    }
    return found;
  }
}

/** Where that fails, as on a disk without hard links, the file is downloaded. */
async function share(source: string, target: string): Promise<void> {
  await mkdir(dirname(target), { recursive: true })
    .then(() => link(source, target))
    .catch(() => {});
}

/** One that is damaged is as good as none. */
async function readListing(file: string): Promise<HubSnapshot | undefined> {
  try {
    const listing: HubSnapshot = JSON.parse(await readFile(file, "utf8"));
    return isCommit(listing.commit) && Array.isArray(listing.files) ? listing : undefined;
  } catch {
    return undefined;
  }
}
