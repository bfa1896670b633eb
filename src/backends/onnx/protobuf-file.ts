import type { FileHandle } from "node:fs/promises";
import { EMPTY } from "../../tensor/payload.ts";

/** A range of the file. */
export interface Span {
  readonly start: number;
  readonly end: number;
}

/** The span is the content of a string or a message. */
export interface Field extends Span {
  readonly number: number;
  /** Of an integer field. A negative one reads as a huge number. */
  readonly value: number;
}

const WireType = { VARINT: 0, FIXED64: 1, DELIMITED: 2, FIXED32: 5 } as const;
const WINDOW_BYTES = 64 * 1024;
const VARINT_BYTES = 10;

/** Walks the messages in a file, and reads only the parts that are asked for. */
export class ProtobufFile {
  readonly #file: FileHandle;
  readonly #abort: AbortSignal;
  readonly #buffer: Buffer = Buffer.allocUnsafe(WINDOW_BYTES);
  #window: Buffer = EMPTY;
  #windowStart = 0;

  constructor(file: FileHandle, abort: AbortSignal) {
    this.#file = file;
    this.#abort = abort;
  }

  async *fields(message: Span): AsyncGenerator<Field> {
    for (let at = message.start; at < message.end; ) {
      const head = await this.#read(at, Math.min(2 * VARINT_BYTES, message.end - at));
      const field = fieldAt(head, at);
      if (!field || field.end > message.end) throw new Error(`it is damaged or cut short at byte ${at}`);
      yield field;
      at = field.end;
    }
  }

  async find(message: Span, number: number): Promise<Field | undefined> {
    for await (const field of this.fields(message)) if (field.number === number) return field;
    return undefined;
  }

  async text({ start, end }: Span): Promise<string> {
    if (end - start > WINDOW_BYTES) throw new Error(`it has a name of ${end - start} bytes`);
    return (await this.#read(start, end - start)).toString();
  }

  /** Empty if the message lacks the field. */
  async textOf(message: Span, number: number): Promise<string> {
    const field = await this.find(message, number);
    return field ? this.text(field) : "";
  }

  async bytes({ start, end }: Span): Promise<Buffer> {
    return (await this.#file.read(Buffer.alloc(end - start), 0, end - start, start)).buffer;
  }

  /** The result is valid until the next read. */
  async #read(at: number, length: number): Promise<Buffer> {
    if (at < this.#windowStart || at + length > this.#windowStart + this.#window.length) {
      this.#abort.throwIfAborted();
      const { buffer, bytesRead } = await this.#file.read(this.#buffer, 0, WINDOW_BYTES, at);
      this.#window = buffer.subarray(0, bytesRead);
      this.#windowStart = at;
    }
    return this.#window.subarray(at - this.#windowStart, at - this.#windowStart + length);
  }
}

function fieldAt(head: Buffer, offset: number): Field | undefined {
  const tag = varintAt(head, 0);
  if (!tag || tag.value < 8) return undefined;
  const number = Math.floor(tag.value / 8);
  const type = tag.value % 8;
  if (type === WireType.FIXED32 || type === WireType.FIXED64) {
    const end = offset + tag.end + (type === WireType.FIXED32 ? 4 : 8);
    return { number, value: 0, start: end, end };
  }
  const next = varintAt(head, tag.end);
  if (!next) return undefined;
  const start = offset + next.end;
  if (type === WireType.VARINT) return { number, value: next.value, start, end: start };
  return type === WireType.DELIMITED ? { number, value: 0, start, end: start + next.value } : undefined;
}

function varintAt(bytes: Buffer, start: number): { value: number; end: number } | undefined {
  let value = 0;
  for (const [index, byte] of bytes.subarray(start, start + VARINT_BYTES).entries()) {
    value += (byte & 0x7f) * 128 ** index;
    if (byte < 0x80) return { value, end: start + index + 1 };
  }
  return undefined;
}
