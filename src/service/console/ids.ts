import { createHash, randomUUID } from "node:crypto";
import type { Generation } from "../../model/generation.ts";

/** A namespace is a path, which only an administrator may see. */
export function namespaceId(namespace: string | undefined): string {
  return namespace === undefined ? "" : createHash("sha256").update(namespace).digest("hex").slice(0, 8);
}

/** Random, so that no id comes again after a restart. */
export class GenerationIds {
  readonly #ids = new WeakMap<Generation, string>();

  of(generation: Generation): string {
    const id = this.#ids.get(generation) ?? randomUUID().slice(0, 8);
    this.#ids.set(generation, id);
    return id;
  }
}
