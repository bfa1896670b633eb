import type { Readable } from "node:stream";
import { inflate } from "../../grpc/transport/compression.ts";
import { Deframer } from "../../grpc/transport/deframer.ts";
import { PREFIX_BYTES } from "../../grpc/wire/writer.ts";
import type { Payload } from "../../tensor/payload.ts";
import { type Backlog, growthLimit, MAX_MESSAGE_BYTES } from "../backlog.ts";
import type { WatchParts } from "../watch.ts";

/** Both are called from the backlog. */
export interface MessageReader {
  message(bytes: Payload, atUs: number): Promise<void>;
  /** A message did not fit, or could not be read. After the first kind, none follows. */
  lost(thrown?: unknown): void;
}

/** Hands the messages that go by in one direction to the backlog. Disposing it drops one that is not whole. */
export class MessageTap implements Disposable {
  readonly #backlog: Backlog;
  #deframer: Deframer | undefined = new Deframer(MAX_MESSAGE_BYTES);
  #taken = 0;

  constructor(stream: Readable, encoding: unknown, reader: MessageReader, { backlog, clock }: WatchParts) {
    this.#backlog = backlog;
    const take = (bytes: number): number => {
      const taken = backlog.take(bytes);
      if (taken === 0) throw new Error("the backlog is full");
      return taken;
    };
    let startedUs = 0;
    stream.on("data", (chunk: Buffer) => {
      const deframer = this.#deframer;
      if (!deframer) return;
      if (deframer.isEmpty) startedUs = clock.nowUs();
      try {
        this.#taken += take(chunk.length);
        deframer.push(chunk);
        for (let message = deframer.next(); message; message = deframer.next()) {
          const { bytes, compressed } = message;
          const atUs = startedUs;
          startedUs = clock.nowUs();
          this.#release();
          const read = async (): Promise<void> =>
            reader.message(compressed ? await inflate(bytes, encoding, growthLimit()) : bytes, atUs);
          backlog.add(() => read().catch((thrown) => reader.lost(thrown)), take(bytes.length));
        }
      } catch {
        this[Symbol.dispose]();
        backlog.add(() => reader.lost());
      }
    });
  }

  [Symbol.dispose](): void {
    this.#deframer = undefined;
    this.#release();
  }

  #release(): void {
    this.#backlog.release(this.#taken);
    this.#taken = 0;
  }
}

/** Follows where messages end, and keeps none of their bytes. */
export class MessageBounds {
  #prefixRead = 0;
  #missing = 0;

  get isBetweenMessages(): boolean {
    return this.#prefixRead === 0;
  }

  pass(chunk: Buffer): void {
    for (let at = 0; at < chunk.length; ) {
      if (this.#prefixRead < PREFIX_BYTES) {
        const byte = chunk[at++] as number;
        if (this.#prefixRead++ > 0) this.#missing = this.#missing * 256 + byte;
      } else {
        const passed = Math.min(this.#missing, chunk.length - at);
        at += passed;
        this.#missing -= passed;
      }
      if (this.#prefixRead === PREFIX_BYTES && this.#missing === 0) this.#prefixRead = 0;
    }
  }
}
