import { closeSync, constants, fstatSync, openSync, readSync, writeSync } from "node:fs";
import { invalid, messageOf, quote, StatusError, unavailable } from "../base/status.ts";
import { type Payload, piecesOf } from "../tensor/payload.ts";
import type { RegionStatus } from "./api.ts";

/** Node.js takes less than 2 GiB in one call. */
const MAX_TRANSFER_BYTES = 2 ** 30;

/** Without O_NONBLOCK, opening a pipe or a device could hang the server. */
const OPEN_FLAGS = constants.O_RDWR | constants.O_NOFOLLOW | constants.O_NONBLOCK | constants.O_NOCTTY;

/**
 * A range of a client's shared memory object. It is never mapped: the client can truncate it at any time,
 * and touching a page that has gone would kill the server. Every transfer is synchronous, so none is under
 * way when the descriptor closes.
 */
export class ClientRegion implements Disposable {
  readonly status: RegionStatus;
  #descriptor: number | undefined;

  /** The offset and the size must be whole numbers. */
  constructor(status: RegionStatus, directory: string) {
    const { name, key, offset, byte_size } = status;
    this.status = { name, key, offset, byte_size };
    const descriptor = openObject(status, directory);
    try {
      const stats = fstatSync(descriptor);
      if (!stats.isFile()) throw refusal(name, `${quote(key)} is not a shared memory object`);
      if (offset + byte_size > stats.size) {
        throw refusal(
          name,
          `offset ${offset} and size ${byte_size} reach past the ${stats.size} bytes of ${quote(key)}`,
        );
      }
    } catch (failure) {
      closeSync(descriptor);
      throw failure;
    }
    this.#descriptor = descriptor;
  }

  /** `offset` counts from the start of the region, here and below. */
  read(offset: number, byteSize: number): Buffer {
    return this.#transfer("read", (descriptor) => {
      const data = Buffer.allocUnsafe(byteSize);
      for (let done = 0; done < byteSize; ) {
        const length = Math.min(byteSize - done, MAX_TRANSFER_BYTES);
        const count = readSync(descriptor, data, done, length, this.status.offset + offset + done);
        if (count === 0) throw this.#truncated();
        done += count;
      }
      return data;
    });
  }

  /** Throws if the region has been unregistered, or its object no longer reaches this far. */
  checkReaches(end: number): void {
    const { size } = this.#transfer("check", (descriptor) => fstatSync(descriptor));
    if (this.status.offset + end > size) throw this.#truncated();
  }

  /** Only right after `checkReaches`: a write past the end would grow the object. */
  write(offset: number, data: Payload): void {
    this.#transfer("write", (descriptor) => {
      let position = this.status.offset + offset;
      for (const piece of piecesOf(data)) {
        for (let done = 0; done < piece.length; ) {
          const length = Math.min(piece.length - done, MAX_TRANSFER_BYTES);
          done += writeSync(descriptor, piece, done, length, position + done);
        }
        position += piece.length;
      }
    });
  }

  [Symbol.dispose](): void {
    const descriptor = this.#descriptor;
    this.#descriptor = undefined;
    if (descriptor !== undefined) closeSync(descriptor);
  }

  #transfer<T>(verb: string, work: (descriptor: number) => T): T {
    if (this.#descriptor === undefined) {
      throw new StatusError(
        "NOT_FOUND",
        `shared memory region ${quote(this.status.name)} was unregistered while a request used it. ` +
          "Unregister a region only after its responses have arrived.",
      );
    }
    try {
      return work(this.#descriptor);
    } catch (failure) {
      if (failure instanceof StatusError) throw failure;
      throw unavailable(
        `cannot ${verb} shared memory region ${quote(this.status.name)}: ${messageOf(failure)}`,
      );
    }
  }

  #truncated(): StatusError {
    return invalid(
      `the object ${quote(this.status.key)} of shared memory region ${quote(this.status.name)} has been ` +
        "truncated. Restore its size, or register the region anew.",
    );
  }
}

export function refusal(name: string, reason: string): StatusError {
  return invalid(`failed to register shared memory region ${quote(name)}: invalid args: ${reason}`);
}

function openObject({ name, key }: RegionStatus, directory: string): number {
  const file = /^\/{0,8}([^/\0]{1,255})$/.exec(key)?.[1];
  if (file === undefined || file === "." || file === "..") {
    throw invalid(
      `cannot register shared memory region ${quote(name)} - invalid shm key ${quote(key)}. ` +
        "A key is a name such as '/input', with no other slash.",
    );
  }
  try {
    return openSync(`${directory}/${file}`, OPEN_FLAGS);
  } catch (failure) {
    throw new StatusError(
      "INTERNAL", // As in Triton, whose clients match on it.
      `Unable to open shared memory region: ${quote(key)} (${(failure as NodeJS.ErrnoException).code}). ` +
        `It must be a file in the server's ${directory}, not a link, that the server may read and write.`,
    );
  }
}
