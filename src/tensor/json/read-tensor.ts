import { invalid, quote, type StatusError } from "../../base/status.ts";
import { SLICE_BYTES, type Steps } from "../../base/steps.ts";
import { type Datatype, ELEMENT_BYTES } from "../datatype.ts";
import { elementCount, showShape, type Tensor } from "../tensor.ts";
import { CLOSE_BRACKET, COMMA, OPEN_BRACKET, QUOTE, skipSpace } from "./characters.ts";
import { type Elements, fixedElements, REFUSED } from "./elements.ts";
import { type Extent, MAX_NESTING, measure, TOO_DEEP } from "./measure.ts";
import type { Cursor } from "./plain-floats.ts";
import type { JsonReader } from "./reader.ts";
import { LENGTH_BYTES, Strings } from "./string-elements.ts";

export type TensorHead = Omit<Tensor, "data">;

export interface Allocator {
  /** Room for the data of the named tensor, or a StatusError if that is more than the request may have. */
  allocate(name: string, bytes: number): Buffer;
}

/**
 * Reads a tensor's data, flat or nested, and leaves the reader after it. The data is at the reader, unless
 * it has been measured. A shape that the text cannot fill reserves no memory.
 */
export function* readTensorData(
  reader: JsonReader,
  head: TensorHead,
  allocator: Allocator,
  measured?: Extent,
): Steps<Buffer> {
  const count = elementCount(head.shape);
  const strings = head.datatype === "BYTES";
  // Each element but the last takes a character and a comma.
  const mayFit = 2 * count - 1 <= reader.bytes.length - reader.at;
  const extent = measured ?? (strings || !mayFit ? yield* measure(reader) : undefined);
  if (extent) {
    if (extent.count !== count) throw wrongCount(head, extent.count);
    reader.at = extent.start;
  }

  const size = strings
    ? LENGTH_BYTES * count + (extent?.stringBytes ?? 0)
    : ELEMENT_BYTES[head.datatype] * count;
  const room = allocator.allocate(head.name, size);
  const elements = strings ? new Strings(reader.bytes, room) : fixedElements(reader, head.datatype, room);
  const walk = new Walk(reader, head, count, elements);
  for (let done = false; !done; ) {
    const from = reader.at;
    done = walk.advance();
    if (reader.pace.due(reader.at - from)) yield;
  }
  reader.peek();
  if (extent && reader.at !== extent.end) throw reader.expected("',' or '}'");
  return elements.data;
}

function wrongCount(head: TensorHead, found: number | "more"): StatusError {
  const count = elementCount(head.shape);
  const phrase =
    found !== "more" && found < count
      ? "Failed to parse 'data' field: shape does not match true shape"
      : "Unable to parse 'data': Shape does not match true shape of 'data' field";
  return invalid(
    `${phrase}. Input ${quote(head.name)} of shape ${showShape(head.shape)} has ${count} elements, ` +
      `but its data has ${found}`,
  );
}

/** Triton's phrase for an element that starts with `first`, if it is of another kind than the datatype takes. */
function wrongKind(datatype: Datatype, first: number): string {
  const phrase = (kind: string): string => `attempt to access JSON non-${kind} as ${kind}: `;
  if (datatype === "BOOL") return phrase("boolean");
  return datatype === "BYTES" && first !== QUOTE ? phrase("string") : "";
}

/** Follows the brackets and commas, and hands over each element. */
class Walk implements Cursor {
  at = 0;
  index = 0;
  readonly #reader: JsonReader;
  readonly #head: TensorHead;
  readonly #count: number;
  readonly #elements: Elements;
  #open = 0;

  constructor(reader: JsonReader, head: TensorHead, count: number, elements: Elements) {
    this.#reader = reader;
    this.#head = head;
    this.#count = count;
    this.#elements = elements;
  }

  /** Reads one slice. True at the end of the data. */
  advance(): boolean {
    const reader = this.#reader;
    const bytes = reader.bytes;
    const elements = this.#elements;
    let at = reader.at;
    let midway = elements.midway;
    for (const stop = at + SLICE_BYTES; at < stop; ) {
      if (elements.readRun && this.#open > 0) {
        this.at = at;
        elements.readRun(this, stop, this.#count);
        at = this.at;
      }
      if (!midway) at = skipSpace(bytes, at);
      if (!midway && bytes[at] === OPEN_BRACKET) {
        if (++this.#open > MAX_NESTING) throw reader.malformed(TOO_DEEP, at);
        at = skipSpace(bytes, at + 1);
        if (bytes[at] !== CLOSE_BRACKET) continue;
      } else {
        const end = this.index < this.#count ? elements.read(at, this.index) : REFUSED;
        if (end === REFUSED) throw this.#refusal(at);
        at = end;
        midway = elements.midway;
        if (midway) break;
        this.index += 1;
      }
      if (bytes[at] !== COMMA) at = this.#close(at);
      if (this.#open === 0) return this.#finish(at);
      at += 1;
    }
    reader.at = at;
    return false;
  }

  /** Goes on to the next comma, or past the last bracket. */
  #close(start: number): number {
    const bytes = this.#reader.bytes;
    let at = start;
    for (; this.#open > 0; at++, this.#open--) {
      at = skipSpace(bytes, at);
      if (bytes[at] === COMMA) break;
      if (bytes[at] !== CLOSE_BRACKET) throw this.#expected("',' or ']'", at);
    }
    return at;
  }

  #finish(at: number): true {
    if (this.index < this.#count) throw wrongCount(this.#head, this.index);
    this.#reader.at = at;
    return true;
  }

  #refusal(at: number): StatusError {
    const { bytes } = this.#reader;
    if (at >= bytes.length || bytes[at] === CLOSE_BRACKET) return this.#expected("an element", at);
    if (this.index >= this.#count) return wrongCount(this.#head, "more");
    const { name, datatype } = this.#head;
    return invalid(
      `Unable to parse 'data': ${wrongKind(datatype, bytes[at] as number)}element ${this.index} of input ` +
        `${quote(name)} is ${this.#reader.excerpt(at)}, but ${datatype} takes ${this.#elements.wanted}`,
    );
  }

  #expected(what: string, at: number): StatusError {
    return this.#reader.expected(`${what} in the data of input ${quote(this.#head.name)}`, at);
  }
}
