import { randomUUID } from "node:crypto";
import { readFile, rename, rm, writeFile } from "node:fs/promises";
import { invalid, messageOf, quote } from "../../base/status.ts";
import { parseShares, type Shares, showShares } from "../../config/rollout.ts";

interface ModelName {
  readonly name: string;
  readonly namespace: string | undefined;
}

/** The file holds `{"overrides": [SavedOverride, ...]}`. */
interface SavedOverride {
  readonly model: string;
  readonly namespace?: string | undefined;
  readonly traffic: string;
}

/** The splits that were set through the API. They outlive their models, and with a file the server too. */
export class TrafficOverrides {
  readonly file: string | undefined;
  readonly #overrides = new Map<string, ModelName & { readonly shares: Shares }>();
  #saved: Promise<unknown> = Promise.resolve();

  constructor(file?: string) {
    this.file = file;
  }

  /** Writes the file too, so that one that cannot be written shows at the start and not in a rollback. */
  static async open(file: string | undefined): Promise<TrafficOverrides> {
    const overrides = new TrafficOverrides(file);
    if (file === undefined) return overrides;
    try {
      for (const { model, namespace, traffic } of await readSaved(file))
        overrides.set({ name: model, namespace }, parseShares(traffic));
      await overrides.save();
    } catch (error) {
      throw invalid(
        `--traffic-overrides-file ${quote(file)} cannot be used: ${messageOf(error)}. ` +
          "Give a file in a folder that can be written, or delete a damaged one to drop its overrides.",
      );
    }
    return overrides;
  }

  get(model: ModelName): Shares | undefined {
    return this.#overrides.get(keyOf(model))?.shares;
  }

  /** In every namespace. */
  named(name: string): ModelName[] {
    return [...this.#overrides.values()].filter((each) => each.name === name);
  }

  set({ name, namespace }: ModelName, shares: Shares | undefined): void {
    if (shares) this.#overrides.set(keyOf({ name, namespace }), { name, namespace, shares });
    else this.#overrides.delete(keyOf({ name, namespace }));
  }

  /** One at a time, so that the last to end has written the latest. */
  async save(): Promise<void> {
    const { file } = this;
    if (file === undefined) return;
    const saved = this.#saved.then(() => this.#write(file));
    this.#saved = saved.catch(() => {});
    await saved;
  }

  async #write(file: string): Promise<void> {
    const overrides = Array.from(
      this.#overrides.values(),
      ({ name, namespace, shares }): SavedOverride => ({
        model: name,
        namespace,
        traffic: showShares(shares),
      }),
    );
    const draft = `${file}.${randomUUID()}`;
    try {
      await writeFile(draft, `${JSON.stringify({ overrides }, null, 2)}\n`, { flush: true });
      await rename(draft, file);
    } finally {
      await rm(draft, { force: true });
    }
  }
}

async function readSaved(file: string): Promise<SavedOverride[]> {
  const text = await readFile(file, "utf8").catch((error: NodeJS.ErrnoException) =>
    error.code === "ENOENT" ? "" : Promise.reject(error),
  );
  if (text.trim() === "") return [];
  const overrides: Partial<SavedOverride>[] | undefined = JSON.parse(text.trim())?.overrides;
  const isWhole = (each: Partial<SavedOverride>): each is SavedOverride =>
    typeof each?.model === "string" && typeof each.traffic === "string";
  if (Array.isArray(overrides) && overrides.every(isWhole)) return overrides;
  throw invalid("it is not a file of overrides");
}

function keyOf({ namespace, name }: ModelName): string {
  return JSON.stringify([namespace, name]);
}
