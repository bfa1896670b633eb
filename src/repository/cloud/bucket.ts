import { createHash } from "node:crypto";
import { constants } from "node:fs";
import { open } from "node:fs/promises";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { unlessAborted } from "../../base/abort.ts";
import { invalid, quote } from "../../base/status.ts";
import type { Client, Driver, ObjectList, Range, StoredObject } from "./driver.ts";
import { explained, isDiskFailure, NoToken, ObjectChanged } from "./failures.ts";
import { addressOf, type CloudLocation } from "./location.ts";
import { Sockets } from "./sockets.ts";

/** A range of an object, and the file that takes it at the same place. */
export interface Part extends Range {
  readonly object: StoredObject;
  readonly file: string;
}

export type Depth = "shallow" | "deep" | "first";

/** The requests to a store. Each ends at once when its signal is aborted. Keys count from the location. */
export interface Bucket extends Disposable {
  list(prefix: string, depth: Depth, abort: AbortSignal): Promise<ObjectList>;
  /** Throws `ObjectChanged` if the object is no longer the listed one. */
  fetch(part: Part, abort: AbortSignal): Promise<void>;
}

const MAX_LISTED = 200_000;
/** The SDKs retry a request, but not a body that breaks off. */
const BODY_ATTEMPTS = 3;
const REFUSED = [400, 401, 403];
const CHANGED = [412, 416];

/** Makes the store's client on first use, and owns its sockets. */
export class SdkBucket implements Bucket {
  readonly #location: CloudLocation;
  readonly #driver: Driver;
  readonly #sockets = new Sockets();
  #client: Promise<Client> | undefined;

  constructor(location: CloudLocation, driver: Driver) {
    this.#location = location;
    this.#driver = driver;
  }

  list(prefix: string, depth: Depth, abort: AbortSignal): Promise<ObjectList> {
    const root = this.#location.prefix;
    const query = {
      prefix: root + prefix,
      delimiter: depth === "shallow" ? "/" : undefined,
      pageSize: depth === "first" ? 1 : undefined,
    } as const;
    return this.#ask("list", prefix, abort, async (client) => {
      const listing: ObjectList = { objects: [], folders: [] };
      for await (const { objects, folders } of client.pages(query, abort)) {
        for (const object of objects) listing.objects.push({ ...object, key: object.key.slice(root.length) });
        for (const folder of folders) listing.folders.push(folder.slice(root.length));
        const count = listing.objects.length + listing.folders.length;
        if (count > MAX_LISTED)
          throw invalid(`it holds over ${MAX_LISTED} objects. Move out what no model needs.`);
        if (depth === "first" && count > 0) break;
      }
      return listing;
    });
  }

  fetch(part: Part, abort: AbortSignal): Promise<void> {
    const object = { ...part.object, key: this.#location.prefix + part.object.key };
    return this.#ask("download", part.object.key, abort, async (client) => {
      for (let attempt = 1; ; attempt++) {
        const body = await client
          .get(object, isWhole(part) ? undefined : part, abort)
          .catch((error: unknown) => {
            const fault = this.#driver.faultOf(error);
            throw CHANGED.includes(fault.status ?? 0) || this.#driver.isGone(fault)
              ? new ObjectChanged()
              : error;
          });
        try {
          return await save(body, part, abort);
        } catch (error) {
          if (attempt === BODY_ATTEMPTS || abort.aborted || isDiskFailure(error)) throw error;
        } finally {
          body.destroy();
        }
      }
    });
  }

  [Symbol.dispose](): void {
    this.#sockets[Symbol.dispose]();
  }

  async #ask<T>(
    verb: string,
    key: string,
    abort: AbortSignal,
    request: (client: Client) => Promise<T>,
  ): Promise<T> {
    abort.throwIfAborted();
    let client: Client | undefined;
    try {
      this.#client ??= this.#driver.connect(this.#location, this.#sockets, process.env);
      // The SDKs heed no signal while they find credentials or wait to retry.
      client = await unlessAborted(abort, this.#client);
      return await unlessAborted(abort, request(client));
    } catch (error) {
      const fault = this.#driver.faultOf(error);
      const { status, name, message } = fault;
      // The next request looks for credentials again, so that rotated ones need no restart. After an abort,
      // this client may still be waiting for a token that never comes.
      const isRefused = REFUSED.includes(status ?? 0) || error instanceof NoToken;
      if (!client || isRefused || abort.aborted) this.#client = undefined;
      abort.throwIfAborted();
      if (error instanceof ObjectChanged) throw error;
      throw explained(`${verb} ${quote(addressOf(this.#location, key))}`, this.#location, error, {
        cause: status ? `${name} (${status}): ${message}` : message,
        remedy: this.#driver.remedyFor(fault, client?.isSigned ?? true),
      });
    }
  }
}

function isWhole({ object, start, end }: Part): boolean {
  return end - start === object.size;
}

/** The file exists already, so that a part which is late for an abort cannot bring it back. */
async function save(body: Readable, part: Part, abort: AbortSignal): Promise<void> {
  const { object, file, start, end } = part;
  body.on("error", () => {}); // The pipeline reports one that comes while the file opens.
  const output = (await open(file, constants.O_WRONLY)).createWriteStream({ start });
  const hash = object.md5 && isWhole(part) ? createHash("md5") : undefined;
  const saving = pipeline(body, output, { signal: abort });
  if (hash) body.on("data", (chunk: Buffer) => hash.update(chunk));
  await saving;
  if (object.isCompressed) return;
  if (output.bytesWritten !== end - start) {
    throw new Error(`the store sent ${output.bytesWritten} bytes in place of ${end - start}`);
  }
  if (hash && hash.digest("base64") !== object.md5) {
    throw invalid("its content does not match the MD5 that the store has for it. Upload it again.");
  }
}
