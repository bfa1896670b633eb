import { decodeHuffman } from "./huffman.ts";
import { ConnectionError, ERROR } from "./protocol.ts";

/** The default, which the server never changes. */
export const TABLE_BYTES = 4096;
const FIELD_OVERHEAD_BYTES = 32;

const NAME = /^:?[!-9;-@[-~]+$/;
const NOT_IN_VALUE = /[\0\r\n]/;

/** It is checked once, when it is spelled out: one byte can refer to it again, however long it is. */
export class Field {
  readonly name: string;
  readonly value: string;
  readonly hasValidName: boolean;
  readonly isValid: boolean;
  readonly bytes: number;

  constructor(name: string, value: string, hasValidName = NAME.test(name)) {
    this.name = name;
    this.value = value;
    this.hasValidName = hasValidName;
    this.isValid = hasValidName && !NOT_IN_VALUE.test(value);
    this.bytes = name.length + value.length + FIELD_OVERHEAD_BYTES;
  }
}

/** RFC 7541, appendix A. */
const STATIC_TABLE: readonly Field[] = `
  :authority|:method=GET|:method=POST|:path=/|:path=/index.html|:scheme=http|:scheme=https|:status=200
  :status=204|:status=206|:status=304|:status=400|:status=404|:status=500|accept-charset
  accept-encoding=gzip, deflate|accept-language|accept-ranges|accept|access-control-allow-origin|age|allow
  authorization|cache-control|content-disposition|content-encoding|content-language|content-length
  content-location|content-range|content-type|cookie|date|etag|expect|expires|from|host|if-match
  if-modified-since|if-none-match|if-range|if-unmodified-since|last-modified|link|location|max-forwards
  proxy-authenticate|proxy-authorization|range|referer|refresh|retry-after|server|set-cookie
  strict-transport-security|transfer-encoding|user-agent|vary|via|www-authenticate`
  .trim()
  .split(/\||\n +/)
  .map((entry) => entry.split("="))
  .map(([name = "", value = ""]) => new Field(name, value));

/** Reads the header blocks of one connection, all of them and in order, since they share a table. */
export class HpackDecoder {
  /** While it stays the same, the same bytes mean the same fields. */
  tableVersion = 0;
  /** Oldest first. */
  readonly #table: Field[] = [];
  #tableBytes = 0;
  #maxTableBytes = TABLE_BYTES;
  #at = 0;
  #end = 0;

  decode(bytes: Buffer, start: number, end: number, sink: { add(field: Field): void }): void {
    this.#at = start;
    this.#end = end;
    for (let isFirst = true; this.#at < end; ) {
      const kind = bytes[this.#at] as number;
      if (kind >> 5 === 1) {
        this.#maxTableBytes = this.#integer(bytes, 0x1f);
        if (!isFirst || this.#maxTableBytes > TABLE_BYTES) throw broken("resizes the table wrongly");
        this.#evict();
        continue;
      }
      isFirst = false;
      if (kind >= 0x80) sink.add(this.#lookUp(this.#integer(bytes, 0x7f)));
      else if (kind >= 0x40) sink.add(this.#insert(this.#literal(bytes, 0x3f)));
      else sink.add(this.#literal(bytes, 0x0f));
    }
  }

  #literal(bytes: Buffer, mask: number): Field {
    const index = this.#integer(bytes, mask);
    if (index === 0) return new Field(this.#string(bytes), this.#string(bytes));
    const { name, hasValidName } = this.#lookUp(index);
    return new Field(name, this.#string(bytes), hasValidName);
  }

  #lookUp(index: number): Field {
    const age = index - STATIC_TABLE.length;
    if (index === 0 || age > this.#table.length) throw broken("refers to a field that is not in the table");
    return (age > 0 ? this.#table[this.#table.length - age] : STATIC_TABLE[index - 1]) as Field;
  }

  #insert(field: Field): Field {
    this.#table.push(field);
    this.#tableBytes += field.bytes;
    this.#evict();
    return field;
  }

  #evict(): void {
    this.tableVersion += 1;
    while (this.#tableBytes > this.#maxTableBytes) this.#tableBytes -= (this.#table.shift() as Field).bytes;
  }

  #integer(bytes: Buffer, mask: number): number {
    let value = this.#byte(bytes) & mask;
    if (value < mask) return value;
    for (let shift = 0; shift < 28; shift += 7) {
      const byte = this.#byte(bytes);
      value += (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    throw broken("has an integer that is too long");
  }

  #string(bytes: Buffer): string {
    const isHuffman = (bytes[this.#at] as number) >= 0x80;
    const length = this.#integer(bytes, 0x7f);
    const start = this.#at;
    this.#at += length;
    if (this.#at > this.#end) throw broken("is cut short");
    return isHuffman ? decodeHuffman(bytes, start, this.#at) : bytes.toString("latin1", start, this.#at);
  }

  #byte(bytes: Buffer): number {
    if (this.#at === this.#end) throw broken("is cut short");
    return bytes[this.#at++] as number;
  }
}

function broken(how: string): ConnectionError {
  return new ConnectionError(ERROR.COMPRESSION, `a header block ${how}`);
}

/** Uses no dynamic table, so a block can be made once and sent on any connection. It must stay under 16 KiB. */
export function encodeHeaders(headers: Readonly<Record<string, string>>): Buffer {
  let block = "";
  for (const [name, value] of Object.entries(headers)) {
    const at = STATIC_TABLE.findIndex((field) => field.name === name);
    if (STATIC_TABLE[at]?.value === value) block += String.fromCharCode(0x80 + at + 1);
    else block += integerOf(at + 1, 0x0f) + (at < 0 ? stringOf(name) : "") + stringOf(value);
  }
  return Buffer.from(block, "latin1");
}

/**
 * A block that lacks the value of its last field, for answers that differ only in that. The field is not indexed, so
 * a value that never repeats churns no client's table.
 */
export function headerTemplate(headers: Readonly<Record<string, string>>, lastName: string): Buffer {
  return encodeHeaders({ ...headers, [lastName]: "" }).subarray(0, -1);
}

/** What goes before a string, as Latin-1. */
export function lengthOf(text: string): string {
  return integerOf(text.length, 0x7f);
}

function stringOf(text: string): string {
  return lengthOf(text) + text;
}

function integerOf(value: number, mask: number): string {
  if (value < mask) return String.fromCharCode(value);
  const bytes = [mask];
  let rest = value - mask;
  for (; rest >= 0x80; rest >>= 7) bytes.push((rest & 0x7f) | 0x80);
  return String.fromCharCode(...bytes, rest);
}
