import { constants } from "node:fs";
import { open } from "node:fs/promises";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { unlessAborted } from "../../base/abort.ts";
import { invalid, quote } from "../../base/status.ts";
import { Connector, type S3Connection } from "./connection.ts";
import { explained, isDiskFailure, ObjectChanged, statusOf } from "./failures.ts";
import { addressOf, type S3Location } from "./location.ts";

/** Keys count from the location, not from the top of the bucket. */
export interface StoredObject {
  readonly key: string;
  readonly size: number;
  /** Differs if the content does. It may differ for the same content too. */
  readonly etag: string;
}

export interface ObjectList {
  readonly objects: StoredObject[];
  /** Each ends with a slash. Only a shallow listing has them. */
  readonly folders: string[];
}

/** The bytes from `start` up to `end`, and the file that takes them at the same place. */
export interface Part {
  readonly object: StoredObject;
  readonly start: number;
  readonly end: number;
  readonly file: string;
}

/** The requests to a store. Each ends at once when its signal is aborted. */
export interface Bucket extends Disposable {
  list(prefix: string, depth: "shallow" | "deep" | "first", abort: AbortSignal): Promise<ObjectList>;
  /** Throws `ObjectChanged` if the object is no longer the listed one. */
  fetch(part: Part, abort: AbortSignal): Promise<void>;
}

const MAX_LISTED = 200_000;
/** The SDK retries a request, but not a body that breaks off. */
const BODY_ATTEMPTS = 3;

export class SdkBucket implements Bucket {
  readonly #location: S3Location;
  readonly #connector: Connector;

  constructor(location: S3Location) {
    this.#location = location;
    this.#connector = new Connector(location);
  }

  list(prefix: string, depth: "shallow" | "deep" | "first", abort: AbortSignal): Promise<ObjectList> {
    const { bucket, prefix: root } = this.#location;
    return this.#ask("list", prefix, abort, async ({ sdk, client }) => {
      const listing: ObjectList = { objects: [], folders: [] };
      const pages = sdk.paginateListObjectsV2(
        { client, ...(depth === "first" && { pageSize: 1 }) },
        {
          Bucket: bucket,
          Prefix: root + prefix,
          EncodingType: "url", // XML cannot carry every key.
          ...(depth === "shallow" && { Delimiter: "/" }),
        },
        { abortSignal: abort },
      );
      for await (const page of pages) {
        // Any web server can answer 200, and a short listing would unload models.
        if (page.IsTruncated === undefined || (page.IsTruncated && !page.NextContinuationToken)) {
          throw new Error("the answer is not a whole S3 listing");
        }
        const keyOf = (text = ""): string =>
          (page.EncodingType ? decodeURIComponent(text.replaceAll("+", " ")) : text).slice(root.length);
        for (const { Key, Size = 0, ETag = "" } of page.Contents ?? []) {
          listing.objects.push({ key: keyOf(Key), size: Size, etag: ETag });
        }
        for (const { Prefix } of page.CommonPrefixes ?? []) listing.folders.push(keyOf(Prefix));
        const count = listing.objects.length + listing.folders.length;
        if (count > MAX_LISTED)
          throw invalid(`it holds over ${MAX_LISTED} objects. Move out what no model needs.`);
        if (depth === "first" && count > 0) break;
      }
      return listing;
    });
  }

  fetch(part: Part, abort: AbortSignal): Promise<void> {
    return this.#ask("download", part.object.key, abort, async (connection) => {
      for (let attempt = 1; ; attempt++) {
        const body = await this.#get(connection, part, abort);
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
    this.#connector[Symbol.dispose]();
  }

  async #get(
    { sdk, client }: S3Connection,
    { object, start, end }: Part,
    abort: AbortSignal,
  ): Promise<Readable> {
    const isRange = end - start < object.size;
    const command = new sdk.GetObjectCommand({
      Bucket: this.#location.bucket,
      Key: this.#location.prefix + object.key,
      ...(object.etag && { IfMatch: object.etag }),
      ...(isRange && { Range: `bytes=${start}-${end - 1}` }),
    });
    if (isRange) command.middlewareStack.add(withoutChecksums, { step: "deserialize", priority: "low" });
    try {
      return (await client.send(command, { abortSignal: abort })).Body as Readable;
    } catch (error) {
      const isGone = (error as Error).name === "NoSuchKey";
      throw isGone || [412, 416].includes(statusOf(error) ?? 0) ? new ObjectChanged() : error;
    }
  }

  async #ask<T>(
    verb: string,
    key: string,
    abort: AbortSignal,
    request: (connection: S3Connection) => Promise<T>,
  ): Promise<T> {
    abort.throwIfAborted();
    let connection: S3Connection | undefined;
    try {
      // The SDK heeds no signal while it finds credentials or waits to retry.
      connection = await unlessAborted(abort, this.#connector.connect());
      return await unlessAborted(abort, request(connection));
    } catch (error) {
      if (!connection || [400, 401, 403].includes(statusOf(error) ?? 0)) this.#connector.forget();
      abort.throwIfAborted();
      if (error instanceof ObjectChanged) throw error;
      throw explained(`${verb} ${quote(addressOf(this.#location, key))}`, error, connection?.isSigned);
    }
  }
}

/** The SDK holds a body against any checksum that comes with it. With a range, that may be the whole object's. */
function withoutChecksums<Args, Result extends { response: unknown }>(
  next: (args: Args) => Promise<Result>,
): (args: Args) => Promise<Result> {
  return async (args) => {
    const result = await next(args);
    const { headers } = result.response as { headers: Record<string, string> };
    for (const name of Object.keys(headers)) if (name.startsWith("x-amz-checksum-")) delete headers[name];
    return result;
  };
}

/** The file exists already, so that a part which is late for an abort cannot bring it back. */
async function save(body: Readable, { file, start, end }: Part, abort: AbortSignal): Promise<void> {
  body.on("error", () => {}); // The pipeline reports one that comes while the file opens.
  const output = (await open(file, constants.O_WRONLY)).createWriteStream({ start });
  await pipeline(body, output, { signal: abort });
  if (output.bytesWritten !== end - start) {
    throw new Error(`the store sent ${output.bytesWritten} bytes in place of ${end - start}`);
  }
}
