import { createHash } from "node:crypto";
import { ALL_TRAFFIC, type Shares } from "../../config/rollout.ts";

/** Chooses among a model's versions by their shares. */
export class Split {
  readonly shares: Shares;
  /** Those with a share, ascending. */
  readonly versions: readonly number[];
  /** The one with the largest share. Of equals, the lowest, which clients have known longest. */
  readonly main: number;
  readonly #model: string;
  readonly #turns: { readonly version: number; readonly share: number; credit: number }[];

  constructor(model: string, shares: Shares) {
    this.#model = model;
    this.shares = shares;
    this.#turns = [...shares].flatMap(([version, share]) => (share > 0 ? { version, share, credit: 0 } : []));
    this.versions = this.#turns.map(({ version }) => version);
    this.main = this.#turns.reduce((best, each) => (each.share > best.share ? each : best)).version;
  }

  /** Smooth weighted round robin: each version's turns are exact in number, and evenly spread. */
  next(): number {
    for (const turn of this.#turns) turn.credit += turn.share;
    const due = this.#turns.reduce((best, each) => (each.credit > best.credit ? each : best));
    due.credit -= ALL_TRAFFIC;
    return due.version;
  }

  /**
   * Weighted rendezvous hashing: the same on every replica, and a key moves only to a version whose share has
   * grown against that of its own. A change to the formula would move clients while replicas are upgraded.
   */
  versionFor(key: string): number {
    if (this.#turns.length === 1) return this.main;
    let chosen = this.main;
    let best = 0;
    for (const { version, share } of this.#turns) {
      const digest = createHash("sha256").update(`${this.#model}\0${version}\0${key}`).digest();
      const score = share / -Math.log((digest.readUIntBE(0, 6) + 0.5) / 2 ** 48);
      if (score > best) [chosen, best] = [version, score];
    }
    return chosen;
  }
}
