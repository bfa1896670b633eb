import { keepPiece } from "../../http2/pieces.ts";
import { type Payload, payloadOf } from "../../tensor/payload.ts";
import { RpcError, tooLarge } from "../status.ts";
import { PREFIX_BYTES } from "../wire/writer.ts";

export interface Message {
  readonly bytes: Payload;
  readonly compressed: boolean;
}

/** Cuts the bytes of a call into gRPC's messages, as views of the chunks they came in. */
export class Deframer {
  readonly #maxMessageBytes: number;
  /** Chunks that no message has claimed yet, the first from `#at` on. */
  readonly #chunks: Buffer[] = [];
  #at = 0;
  #prefixRead = 0;
  #compressed = false;
  /** How much of the message is still to come. It is built up while the prefix is read. */
  #missing = 0;
  #declaredBytes = 0;
  #pieces: Buffer[] = [];

  constructor(maxMessageBytes: number) {
    this.#maxMessageBytes = maxMessageBytes;
  }

  /** False from the first byte of a message until it is taken. */
  get isEmpty(): boolean {
    return this.#prefixRead === 0 && this.#chunks.length === 0;
  }

  /** With its prefix, of the message that the chunk begins or continues, if that is known. */
  declaredBytes(chunk: Buffer): number | undefined {
    if (this.#prefixRead === PREFIX_BYTES) return this.#declaredBytes;
    return this.isEmpty && chunk.length >= PREFIX_BYTES ? PREFIX_BYTES + chunk.readUInt32BE(1) : undefined;
  }

  push(chunk: Buffer): void {
    if (chunk.length > 0) this.#chunks.push(chunk);
  }

  /** The next whole message. Throws as soon as a prefix is bad or announces too much. */
  next(): Message | undefined {
    while (this.#prefixRead < PREFIX_BYTES || this.#missing > 0) {
      const chunk = this.#chunks[0];
      if (!chunk) return undefined;
      if (this.#prefixRead < PREFIX_BYTES) this.#readPrefix(chunk[this.#at++] as number);
      else this.#readBody(chunk);
      if (this.#at === chunk.length) {
        this.#chunks.shift();
        this.#at = 0;
      }
    }
    const bytes = payloadOf(this.#pieces);
    this.#pieces = [];
    this.#prefixRead = 0;
    return { bytes, compressed: this.#compressed };
  }

  clear(): void {
    this.#chunks.length = 0;
    this.#pieces.length = 0;
    this.#at = this.#prefixRead = this.#missing = 0;
  }

  #readPrefix(byte: number): void {
    if (this.#prefixRead++ === 0) {
      if (byte > 1) throw new RpcError("INTERNAL", "the request does not start with gRPC's message prefix.");
      this.#compressed = byte === 1;
      return;
    }
    this.#missing = this.#missing * 256 + byte;
    this.#declaredBytes = PREFIX_BYTES + this.#missing;
    if (this.#prefixRead === PREFIX_BYTES && this.#missing > this.#maxMessageBytes) {
      throw tooLarge(`a message of ${this.#missing} bytes`, this.#maxMessageBytes);
    }
  }

  #readBody(chunk: Buffer): void {
    const isWhole = this.#at === 0 && chunk.length <= this.#missing;
    const piece = isWhole ? chunk : chunk.subarray(this.#at, this.#at + this.#missing);
    this.#at += piece.length;
    this.#missing -= piece.length;
    if (this.#missing === 0 && this.#pieces.length === 0) this.#pieces.push(piece);
    else keepPiece(this.#pieces, piece);
  }
}
