import { createHash, randomInt, randomUUID } from "node:crypto";

type Id = bigint | string;

/** Beyond these, a name forgets the ids that it used longest ago, unless their sequences are open. */
export const REMEMBERED_IDS = 10_000;
/** A longer id is not kept, so models get another in its place. */
const MAX_ID_CHARACTERS = 256;

/** Which name each sequence id belongs to, over all models: an ensemble or a model may pass one on to any. */
export class SequenceIds {
  /** Whether any model has this sequence open. The server sets it once it has models. */
  isOpen: (id: Id) => boolean = () => false;
  readonly #claims = new Map<Id, { readonly space: SequenceSpace; count: number }>();

  ownerOf(id: Id): SequenceSpace | undefined {
    return this.#claims.get(narrowed(id))?.space;
  }

  claim(id: Id, space: SequenceSpace): void {
    const claim = this.#claims.get(narrowed(id)) ?? { space, count: 0 };
    claim.count += 1;
    this.#claims.set(narrowed(id), claim);
  }

  release(id: Id): void {
    const claim = this.#claims.get(narrowed(id));
    if (claim && --claim.count === 0) this.#claims.delete(narrowed(id));
  }
}

/**
 * The sequence ids of one name. Models get an id as it was sent, unless another name has used it, and then a random
 * one. An id stays taken after its sequence ends, because a model may keep state by it all the same.
 */
export class SequenceSpace {
  readonly #all: SequenceIds;
  readonly #isNamed: boolean;
  /** From the id as sent to the id that models get. The one that was used longest ago comes first. */
  readonly #given = new Map<Id, Id>();
  readonly #substitutes = new Set<Id>();

  constructor(all: SequenceIds, isNamed: boolean) {
    this.#all = all;
    this.#isNamed = isNamed;
  }

  /** An open sequence that nobody has claimed is a model's own, or began before any key had a name. */
  translate(id: Id, from: "client" | "model"): Id {
    const isSubstitute = this.#substitutes.has(id);
    if (isSubstitute && from === "model") return id;
    const sent = shortened(id);
    let given = this.#given.get(sent);
    if (given === undefined) {
      const owner = this.#all.ownerOf(id);
      const isUnclaimed = !owner && this.#all.isOpen(id);
      if (isUnclaimed && (from === "model" || !this.#isNamed)) return id;
      const isTaken = isUnclaimed || isSubstitute || (owner && owner !== this);
      given = isTaken || sent !== id ? this.#substituteFor(id) : id;
      this.#all.claim(given, this);
      this.#makeRoom();
    }
    this.#given.delete(sent);
    this.#given.set(sent, given);
    return given;
  }

  /** A number fits a model whose ids are INT32. */
  #substituteFor(id: Id): Id {
    let other: Id;
    do other = typeof id === "string" ? randomUUID() : BigInt(randomInt(2 ** 30, 2 ** 31));
    while (this.#all.ownerOf(other) || this.#all.isOpen(other));
    this.#substitutes.add(other);
    return other;
  }

  /** A tenth at a time, because finding the oldest of a Map that has lost many is slow. */
  #makeRoom(): void {
    if (this.#given.size < REMEMBERED_IDS) return;
    let left = REMEMBERED_IDS / 10;
    for (const [sent, given] of this.#given) {
      if (left-- === 0) return;
      this.#given.delete(sent);
      if (this.#all.isOpen(given)) {
        this.#given.set(sent, given);
      } else {
        this.#substitutes.delete(given);
        this.#all.release(given);
      }
    }
  }
}

/** A model whose ids have 32 bits cannot tell apart those that differ only above. */
function narrowed(id: Id): Id {
  return typeof id === "string" ? id : BigInt.asUintN(32, id);
}

function shortened(id: Id): Id {
  if (typeof id !== "string" || id.length <= MAX_ID_CHARACTERS) return id;
  return createHash("sha256").update(id).digest("base64");
}
