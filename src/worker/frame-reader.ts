import { messageOf } from "../base/status.ts";
import { type Datatype, isDatatype } from "../tensor/datatype.ts";
import type { Shape, Tensor } from "../tensor/tensor.ts";
import {
  type Durations,
  HEADER_BYTES,
  KEPT_LAYOUTS,
  Kind,
  MAX_FRAME_BYTES,
  NONE,
  ProtocolError,
  padded,
  type ReceivedFrame,
  readId,
  TENSOR_HEADER_BYTES,
} from "./frame.ts";
import type { Borrowed, TensorMemory } from "./tensor-memory.ts";

type Layout = readonly [
  tensors: readonly (readonly [name: string, datatype: Datatype, shape: Shape])[],
  outputs: readonly string[],
];

const NO_LAYOUT: Layout = [NONE, NONE];

/** Cuts a socket's bytes into frames. Tensors are views of those bytes, or of shared memory. */
export class FrameReader {
  readonly #memory: TensorMemory;
  readonly #receive: (frame: ReceivedFrame) => void;
  #partial: Buffer[] = [];
  #partialBytes = 0;
  #neededBytes = 0;
  /** By instance, newest first. */
  readonly #layouts: { readonly json: Buffer; readonly layout: Layout }[][] = [];

  constructor(memory: TensorMemory, receive: (frame: ReceivedFrame) => void) {
    this.#memory = memory;
    this.#receive = receive;
  }

  /** Throws a ProtocolError on bytes that are no frame. The reader is then of no further use. */
  push(chunk: Buffer): void {
    let bytes = chunk;
    if (this.#partialBytes > 0) {
      this.#partial.push(chunk);
      this.#partialBytes += chunk.length;
      if (this.#partialBytes < this.#neededBytes) return;
      bytes = Buffer.concat(this.#partial, this.#partialBytes);
      this.#partial = [];
      this.#partialBytes = 0;
    }
    for (let at = 0; at < bytes.length; ) {
      const size = bytes.length - at < HEADER_BYTES ? HEADER_BYTES : bytes.readUInt32LE(at);
      if (size < HEADER_BYTES || size > MAX_FRAME_BYTES)
        throw new ProtocolError(`a frame claims ${size} bytes`);
      if (at + size > bytes.length) {
        this.#partial = [bytes.subarray(at)];
        this.#partialBytes = bytes.length - at;
        this.#neededBytes = size;
        return;
      }
      let frame: ReceivedFrame;
      try {
        frame = this.#decode(bytes, at, at + size);
      } catch (error) {
        throw new ProtocolError(messageOf(error));
      }
      this.#receive(frame);
      at += size;
    }
  }

  #decode(bytes: Buffer, start: number, end: number): ReceivedFrame {
    const kind = bytes[start + 4] as number;
    if (kind < Kind.REQUEST || kind > Kind.RESULT) throw new Error(`a frame is of the unknown kind ${kind}`);
    const metadataAt = start + HEADER_BYTES;
    const layoutAt = metadataAt + bytes.readUInt32LE(start + 8);
    let at = layoutAt + bytes.readUInt32LE(start + 12);
    if (at > end) throw new Error("a frame's description runs past its end");
    const metadata: unknown =
      layoutAt > metadataAt ? JSON.parse(bytes.toString("utf8", metadataAt, layoutAt)) : undefined;
    const instance = bytes.readUInt16LE(start + 6);
    const layout = at > layoutAt ? this.#layout(instance, bytes, layoutAt, at) : NO_LAYOUT;

    const tensors: Tensor[] = [];
    let lease: Borrowed | undefined;
    try {
      for (const described of layout[0]) {
        const size = bytes.readUInt32LE(at);
        const place = bytes.readUInt32LE(at + 4);
        at += TENSOR_HEADER_BYTES;
        let data: Buffer;
        if (place === 0) {
          data = bytes.subarray(at, at + size);
          at += padded(size);
        } else {
          lease ??= this.#memory.borrow();
          data = lease.read(place, size);
        }
        if (at > end) throw new Error("a frame's tensors run past its end");
        tensors.push({ name: described[0], datatype: described[1], shape: described[2], data });
      }
    } catch (error) {
      lease?.[Symbol.dispose]();
      throw error;
    }

    const durationsUs: Durations | undefined =
      kind === Kind.EXECUTED
        ? [bytes.readDoubleLE(at), bytes.readDoubleLE(at + 8), bytes.readDoubleLE(at + 16)]
        : undefined;
    const flags = bytes[start + 5] as number;
    return {
      kind,
      flags,
      instance,
      id: readId(bytes, start + 16),
      metadata,
      tensors,
      outputs: layout[1],
      lease,
      durationsUs,
    };
  }

  #layout(instance: number, bytes: Buffer, start: number, end: number): Layout {
    this.#layouts[instance] ??= [];
    const layouts = this.#layouts[instance];
    for (const { json, layout } of layouts) {
      let same = json.length === end - start;
      for (let index = 0; same && index < json.length; index++) same = json[index] === bytes[start + index];
      if (same) return layout;
    }

    const layout = JSON.parse(bytes.toString("utf8", start, end)) as Layout;
    for (const [name, datatype, shape] of layout[0]) {
      if (typeof name !== "string" || !isDatatype(datatype) || !shape.every(Number.isSafeInteger)) {
        throw new Error("a frame describes a tensor wrongly");
      }
    }
    const json = Buffer.from(bytes.subarray(start, end));
    if (layouts.unshift({ json, layout }) > KEPT_LAYOUTS) layouts.pop();
    return layout;
  }
}
