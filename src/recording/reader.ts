import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { invalid, messageOf } from "../base/status.ts";
import { copyOf, payloadOf } from "../tensor/payload.ts";
import { decodeRecord, fields } from "./decode.ts";
import {
  decodeFrameHeader,
  FILE_HEADER_BYTES,
  FRAME_HEADER_BYTES,
  MAGIC,
  matchesChecksum,
  VERSION,
} from "./format.ts";
import type { TrafficRecord } from "./record.ts";

/**
 * Reads a recording one record at a time: `for await (const record of reader)`. The loop opens and closes the file,
 * and may be run again. It throws a `StatusError` for a file that cannot be read, is no recording or is too new.
 */
export class RecordingReader implements AsyncIterable<TrafficRecord> {
  readonly path: string;
  /** Once a loop has run to its end: a sentence for the user, if the file is cut short or damaged there. */
  warning: string | undefined;
  /** With a warning: whether the file goes on past what was read, which a cut one does not. */
  isDamaged = false;

  constructor(path: string) {
    this.path = path;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<TrafficRecord> {
    this.warning = undefined;
    // A file that grows meanwhile may be taking in the replay of itself. What cannot be read fails below.
    const stats = await stat(this.path).catch(() => undefined);
    const file = new FileBytes(this.path, stats?.isFile() ? stats.size : Number.POSITIVE_INFINITY);
    let count = 0;
    let at = 0;
    const stop = (state: string, isDamaged = true): void => {
      this.isDamaged = isDamaged;
      const read = count === 1 ? "1 request" : `${count} requests`;
      this.warning = `the recording '${this.path}' ${state}. Read the ${read} before byte ${at}.`;
    };
    const cut = (): void => stop("is cut short, or is still being written", false);
    try {
      if (!this.#checkHeader(await file.take(FILE_HEADER_BYTES))) return cut();
      for (;;) {
        at = file.position;
        const start = await file.take(FRAME_HEADER_BYTES);
        if (start.length < FRAME_HEADER_BYTES) return cut();
        const header = decodeFrameHeader(start);
        if (!header) return stop("is damaged");
        const text = await file.take(header.jsonBytes);
        const data = await file.take(header.dataBytes);
        if (text.length < header.jsonBytes || data.length < header.dataBytes) return cut();
        if (!matchesChecksum(header, text, data)) return stop("is damaged");
        let record: TrafficRecord;
        try {
          const json = fields(JSON.parse(text.toString()), "frame");
          if (json.kind === "end") break;
          if (json.kind !== "request") continue;
          record = decodeRecord(json, data);
        } catch (thrown) {
          return stop(`is damaged (${thrown instanceof SyntaxError ? "bad syntax" : messageOf(thrown)})`);
        }
        count += 1;
        yield record;
      }
      at = file.position;
      if ((await file.take(1)).length > 0) stop("goes on after its end, as files that were joined do");
    } finally {
      await file.close();
    }
  }

  /** False if the file ends inside it. */
  #checkHeader(header: Buffer): boolean {
    if (!header.subarray(0, MAGIC.length).equals(MAGIC.subarray(0, header.length))) {
      const gzipped = header[0] === 0x1f && header[1] === 0x8b;
      const remedy = gzipped
        ? "Unpack it with gunzip first."
        : "Make one with --record-traffic or 'despina record'.";
      throw invalid(`'${this.path}' is not a recording of traffic. ${remedy}`);
    }
    if (header.length < FILE_HEADER_BYTES) return false;
    const version = header.readUInt32LE(MAGIC.length);
    if (version === VERSION) return true;
    throw invalid(
      `'${this.path}' is a recording of version ${version}, and this Despina reads version ${VERSION}. Upgrade Despina.`,
    );
  }
}

/** It holds only bytes that the file really has, whatever size a frame claims. */
class FileBytes {
  position = 0;
  readonly #path: string;
  readonly #chunks: AsyncIterator<Buffer>;
  #rest: Buffer = Buffer.alloc(0);

  constructor(path: string, size: number) {
    this.#path = path;
    this.#chunks = createReadStream(path, { highWaterMark: 256 * 1024, end: Math.max(0, size - 1) })[
      Symbol.asyncIterator
    ]();
  }

  /** Fewer at the end of the file. The result is aligned, and keeps no other bytes alive. */
  async take(bytes: number): Promise<Buffer> {
    const pieces: Buffer[] = [];
    for (let missing = bytes; missing > 0 && (this.#rest.length > 0 || (await this.#read())); ) {
      const piece = this.#rest.subarray(0, missing);
      this.#rest = this.#rest.subarray(piece.length);
      this.position += piece.length;
      missing -= piece.length;
      pieces.push(piece);
    }
    return copyOf(payloadOf(pieces));
  }

  async close(): Promise<void> {
    await this.#chunks.return?.();
  }

  async #read(): Promise<boolean> {
    try {
      const { done, value } = await this.#chunks.next();
      if (!done) this.#rest = value;
      return !done;
    } catch (thrown) {
      throw invalid(`cannot read the recording '${this.#path}': ${messageOf(thrown)}`);
    }
  }
}
