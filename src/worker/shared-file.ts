import { randomUUID } from "node:crypto";
import { closeSync, fstatSync, ftruncateSync, openSync, readSync, unlinkSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Libc } from "../base/libc.ts";
import { limitBytes } from "../base/limits.ts";
import { copyInto, type Payload, piecesOf } from "../tensor/payload.ts";
import { readId, writeId } from "./frame.ts";

/** The file is sparse: only pages that are written take memory. */
const LARGEST_FILE_BYTES = 2 ** 32;
/** Room for the progress page. Tensors that find no slot go through the socket. */
const SMALLEST_FILE_BYTES = 1024;
/** A Python worker maps the whole file, and the server maps slots of every worker's. */
const SHARE_OF_ADDRESS_SPACE = 1 / 32;

/** A range of the file. Offsets are from the start of the range. */
export interface Window {
  /** A view where the range is mapped, else a copy. */
  read(at: number, length: number): Buffer;
  write(at: number, data: Payload): void;
  getWord(at: number): number;
  setWord(at: number, value: number): void;
}

/** Memory that the server and one worker share. It has no name, so nothing can be left behind. */
export class SharedFile implements Disposable {
  readonly fd: number;
  /** A power of two. */
  readonly bytes: number;
  readonly #libc: Libc | undefined;

  constructor(fd: number, libc: Libc | undefined) {
    this.fd = fd;
    this.bytes = fstatSync(fd).size;
    this.#libc = libc;
  }

  static create(libc: Libc | undefined): SharedFile {
    const inMemory = libc?.createMemoryFile("despina");
    const fd = inMemory ?? openUnlinked();
    try {
      ftruncateSync(fd, allowedBytes());
    } catch (error) {
      closeSync(fd);
      throw error;
    }
    // Reading a mapping past the end of its file kills the reader, so a worker must not move the end.
    if (inMemory !== undefined) libc?.seal(fd);
    return new SharedFile(fd, libc);
  }

  window(offset: number, length: number): Window {
    const mapped = this.#libc?.map(this.fd, offset, length);
    return mapped ? new MappedWindow(mapped) : new CopyingWindow(this.fd, offset);
  }

  discard(offset: number, length: number): void {
    this.#libc?.punchHole(this.fd, offset, length);
  }

  /** The memory goes back now, although mappings wait for the garbage collector. */
  [Symbol.dispose](): void {
    this.discard(0, this.bytes);
    closeSync(this.fd);
  }
}

export function allowedBytes(): number {
  const limit = Math.min(limitBytes("file size"), limitBytes("address space") * SHARE_OF_ADDRESS_SPACE);
  return Math.max(SMALLEST_FILE_BYTES, Math.min(LARGEST_FILE_BYTES, 2 ** Math.floor(Math.log2(limit))));
}

function openUnlinked(): number {
  const path = join(tmpdir(), `despina-${randomUUID()}`);
  const fd = openSync(path, "wx+", 0o600);
  unlinkSync(path);
  return fd;
}

class MappedWindow implements Window {
  readonly #memory: Buffer;

  constructor(memory: Buffer) {
    this.#memory = memory;
  }

  read(at: number, length: number): Buffer {
    return this.#memory.subarray(at, at + length);
  }

  write(at: number, data: Payload): void {
    copyInto(data, this.#memory, at);
  }

  getWord(at: number): number {
    return readId(this.#memory, at);
  }

  setWord(at: number, value: number): void {
    writeId(this.#memory, at, value);
  }
}

class CopyingWindow implements Window {
  readonly #fd: number;
  readonly #offset: number;

  constructor(fd: number, offset: number) {
    this.#fd = fd;
    this.#offset = offset;
  }

  read(at: number, length: number): Buffer {
    const copy = Buffer.allocUnsafe(length);
    if (readSync(this.#fd, copy, 0, length, this.#offset + at) < length) {
      throw new Error("the worker's shared file has been cut short");
    }
    return copy;
  }

  write(at: number, data: Payload): void {
    let position = this.#offset + at;
    for (const piece of piecesOf(data)) {
      for (let done = 0; done < piece.length; ) {
        done += writeSync(this.#fd, piece, done, piece.length - done, position + done);
      }
      position += piece.length;
    }
  }

  getWord(at: number): number {
    return readId(this.read(at, 8), 0);
  }

  setWord(at: number, value: number): void {
    const word = Buffer.allocUnsafe(8);
    writeId(word, 0, value);
    this.write(at, word);
  }
}
