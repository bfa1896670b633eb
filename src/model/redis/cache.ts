import { createHash } from "node:crypto";
import { unlessAborted } from "../../base/abort.ts";
import type { Clock } from "../../base/clock.ts";
import { REDIS_VARIABLES } from "../../base/key-variables.ts";
import type { Log } from "../../base/log.ts";
import { sizeOf } from "../../contract/inference.ts";
import type { Cache, ModelCache, ModelIdentity } from "../cache.ts";
import { MAX_PENDING_WRITE_BYTES, RedisConnection } from "./connection.ts";
import { decodeEntry, encodeEntry } from "./entry.ts";
import type { RedisOptions } from "./options.ts";
import { tlsOptions } from "./tls.ts";

const MAX_ENTRY_BYTES = MAX_PENDING_WRITE_BYTES / 2;

/** Responses that replicas share. Entries outlive their generation, so a key names all that the answer came from. */
export class RedisCache implements Cache, AsyncDisposable {
  readonly isShared = true;
  readonly #connection: RedisConnection;
  readonly #server: string;

  private constructor(connection: RedisConnection, server: string) {
    this.#connection = connection;
    this.#server = server;
  }

  /** Does not wait for Redis. `server` stands for the release and the flags that bear on answers. */
  static async open(
    options: RedisOptions,
    server: string,
    parts: { clock: Clock; log: Log },
  ): Promise<RedisCache> {
    const user = options.user ?? (process.env[REDIS_VARIABLES.user] || undefined);
    const password = options.password ?? (process.env[REDIS_VARIABLES.password] || undefined);
    const tls = options.tls && (await tlsOptions(options.host, options.tls));
    return new RedisCache(new RedisConnection({ ...options, user, password }, tls, parts), server);
  }

  opened(abort: AbortSignal): Promise<void> {
    return unlessAborted(abort, this.#connection.tried);
  }

  openModelCache(model: ModelIdentity): ModelCache {
    const prefix = `despina:${createHash("sha256").update(this.#server).update(model.digest).digest("base64url")}:`;
    return {
      get: async (request) => {
        const key = prefix + request;
        const entry = model.holds() ? await this.#connection.get(key) : undefined;
        return entry && decodeEntry(key, entry);
      },
      put: (request, response) => {
        const [key, bytes] = [prefix + request, sizeOf(response)];
        if (response.error || bytes > MAX_ENTRY_BYTES || !model.holds()) return;
        this.#connection.set(key, bytes, () => encodeEntry(key, response));
      },
      [Symbol.dispose]: () => {}, // Other replicas may still serve this model. Its entries expire.
    };
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#connection[Symbol.asyncDispose]();
  }
}
