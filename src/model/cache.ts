import { createHash } from "node:crypto";
import type { InferRequest, InferResponse } from "../contract/inference.ts";
import { copyOf, piecesOf } from "../tensor/payload.ts";

/** Stands for the objects around the data, so that many tiny responses count too. */
const OVERHEAD_BYTES = 256;

interface CachedResponse {
  readonly key: string;
  readonly entries: Map<string, CachedResponse>;
  readonly response: InferResponse;
  readonly bytes: number;
}

/** What a generation's answers come from, for a cache that outlives it. */
export interface ModelIdentity {
  /** The same on every replica that has the same files and configuration. */
  readonly digest: string;
  /** False once the generation may answer from something else. */
  holds(): boolean;
}

export interface Cache {
  /** Whether other servers use it too. Only then are identities worked out. */
  readonly isShared: boolean;
  /** Waits, within a bound, for the first attempt to reach it. */
  opened?(abort: AbortSignal): Promise<void>;
  openModelCache(model: ModelIdentity): ModelCache;
}

/** One generation's part of the cache. */
export interface ModelCache extends Disposable {
  /** A remote cache always gives a promise, which settles within a bound and never rejects. */
  get(key: string): InferResponse | undefined | Promise<InferResponse | undefined>;
  /** Keeps a copy, unless the response is a failure. */
  put(key: string, response: InferResponse): void;
}

/** Responses in memory, within one bound. The least recently used goes first, and all go with their generation. */
export class ResponseCache implements Cache {
  readonly isShared = false;
  readonly #limitBytes: number;
  /** Oldest first. */
  readonly #entries = new Set<CachedResponse>();
  #bytes = 0;

  constructor(limitBytes: number) {
    this.#limitBytes = limitBytes;
  }

  get bytes(): number {
    return this.#bytes;
  }

  openModelCache(): ModelCache {
    const entries = new Map<string, CachedResponse>();
    return {
      get: (key) => {
        const entry = entries.get(key);
        if (entry && this.#entries.delete(entry)) this.#entries.add(entry);
        return entry?.response;
      },
      put: (key, response) => {
        if (!response.error && !entries.has(key)) this.#add(entries, key, response);
      },
      [Symbol.dispose]: () => {
        for (const entry of entries.values()) this.#remove(entry);
      },
    };
  }

  #add(entries: CachedResponse["entries"], key: string, { outputs, parameters }: InferResponse): void {
    let bytes = OVERHEAD_BYTES;
    for (const { data } of outputs) bytes += OVERHEAD_BYTES + data.length;
    for (const [name, value] of parameters) bytes += name.length + String(value).length;
    if (bytes > this.#limitBytes) return;
    for (const oldest of this.#entries) {
      if (this.#bytes + bytes <= this.#limitBytes) break;
      this.#remove(oldest);
    }
    const copies = outputs.map((output) => ({ ...output, data: copyOf(output.data) }));
    const response = { outputs: copies, parameters, error: undefined, lease: undefined };
    const entry = { key, entries, response, bytes };
    entries.set(key, entry);
    this.#entries.add(entry);
    this.#bytes += bytes;
  }

  #remove(entry: CachedResponse): void {
    entry.entries.delete(entry.key);
    this.#entries.delete(entry);
    this.#bytes -= entry.bytes;
  }
}

/** Covers all that decides an answer: inputs with their shapes, the outputs wanted, and parameters. Names share nothing. */
export function cacheKey({ inputs, outputs, parameters }: InferRequest, keyName?: string): string {
  const sorted = inputs.toSorted((a, b) => (a.name < b.name ? -1 : 1));
  const description = [
    sorted.map(({ name, datatype, shape, data }) => [name, datatype, shape, data.length]),
    outputs.toSorted(),
    Array.from(parameters, ([name, value]) => JSON.stringify([name, typeof value, String(value)])).sort(),
    ...(keyName === undefined ? [] : [keyName]),
  ];
  const hash = createHash("sha256").update(JSON.stringify(description));
  for (const { data } of sorted) for (const piece of piecesOf(data)) hash.update(piece);
  return hash.digest("base64");
}
