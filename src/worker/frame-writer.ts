import { invalid } from "../base/status.ts";
import { copyInto, EMPTY } from "../tensor/payload.ts";
import { sameShape, type Tensor } from "../tensor/tensor.ts";
import {
  type Durations,
  type Frame,
  HEADER_BYTES,
  KEPT_LAYOUTS,
  Kind,
  MAX_FRAME_BYTES,
  padded,
  TENSOR_HEADER_BYTES,
  writeId,
} from "./frame.ts";
import type { TensorMemory } from "./tensor-memory.ts";

const SLAB_BYTES = 64 * 1024;

type Described = Omit<Tensor, "data">;

interface EncodedLayout {
  readonly tensors: readonly Described[];
  readonly outputs: readonly string[];
  readonly json: Buffer;
}

interface Writable {
  readonly writable: boolean;
  write(bytes: Buffer): unknown;
}

/** Encodes frames, and merges those of one turn of the event loop into one write. */
export class FrameWriter {
  readonly #socket: Writable;
  readonly #memory: TensorMemory;
  /** Filled from front to back and never reused, because the socket may still be reading what was sent. */
  #slab: Buffer = EMPTY;
  #sent = 0;
  #filled = 0;
  #flushDue = false;
  /** By instance, newest first. */
  readonly #layouts: EncodedLayout[][] = [];

  constructor(socket: Writable, memory: TensorMemory) {
    this.#socket = socket;
    this.#memory = memory;
  }

  /** The tensors are copied before this returns. Throws if the frame is too large, having sent nothing. */
  write(frame: Frame): void {
    this.add(frame);
    this.flushLater();
  }

  /** As `write`, for a caller that sees to the flush. */
  add({ kind, flags, id, metadata, tensors, outputs }: Frame, instance: number = 0): void {
    const metadataJson = metadata === undefined ? EMPTY : paddedJson(metadata);
    const layout = this.#layout(instance, tensors, outputs);
    let size = HEADER_BYTES + metadataJson.length + layout.length;
    for (const { data } of tensors) size += TENSOR_HEADER_BYTES + padded(data.length);
    if (size > MAX_FRAME_BYTES) throw invalid(`${size} bytes of tensors are too many: the limit is 2 GiB`);

    let places: number[] | undefined;
    for (let index = 0; index < tensors.length; index++) {
      const { data } = tensors[index] as Tensor;
      const place = this.#memory.place(data);
      if (place === 0) continue;
      places ??= [];
      places[index] = place;
      size -= padded(data.length);
    }

    let at = this.#begin(size, kind, flags, instance, id, metadataJson.length, layout.length);
    const slab = this.#slab;
    if (metadataJson.length > 0) slab.set(metadataJson, at);
    at += metadataJson.length;
    slab.set(layout, at);
    at += layout.length;
    for (let index = 0; index < tensors.length; index++) {
      const { data } = tensors[index] as Tensor;
      const place = places?.[index] ?? 0;
      slab.writeUInt32LE(data.length, at);
      slab.writeUInt32LE(place, at + 4);
      at += TENSOR_HEADER_BYTES;
      if (place !== 0) continue;
      copyInto(data, slab, at);
      at += padded(data.length);
    }
  }

  addExecuted(flags: number, durationsUs: Durations, instance: number = 0): void {
    let at = this.#begin(HEADER_BYTES + 8 * durationsUs.length, Kind.EXECUTED, flags, instance, 0, 0, 0);
    for (const duration of durationsUs) at = this.#slab.writeDoubleLE(duration, at);
  }

  writeExecuted(flags: number, durationsUs: Durations): void {
    this.addExecuted(flags, durationsUs);
    this.flushLater();
  }

  flushLater(): void {
    if (this.#flushDue) return;
    this.#flushDue = true;
    setImmediate(this.#flushAtEndOfTurn);
  }

  /** The first frames of a turn wake the reader at once. The rest share one write. */
  flushIfFirst(): void {
    if (!this.#flushDue) this.flush();
    this.flushLater();
  }

  flush(): void {
    if (this.#sent === this.#filled) return;
    const frames = this.#slab.subarray(this.#sent, this.#filled);
    this.#sent = this.#filled;
    if (this.#slab.length > SLAB_BYTES) this.#replaceSlab(EMPTY);
    if (this.#socket.writable) this.#socket.write(frames);
  }

  /** Makes room, writes the header, and returns where the rest goes. */
  #begin(
    size: number,
    kind: number,
    flags: number,
    instance: number,
    id: number,
    metadata: number,
    layout: number,
  ): number {
    if (this.#filled + size > this.#slab.length) {
      this.flush();
      this.#replaceSlab(Buffer.alloc(Math.max(size, SLAB_BYTES)));
    }
    const slab = this.#slab;
    const at = this.#filled;
    this.#filled += size;
    slab.writeUInt32LE(size, at);
    slab.writeUInt32LE(kind | (flags << 8) | (instance << 16), at + 4);
    slab.writeUInt32LE(metadata, at + 8);
    slab.writeUInt32LE(layout, at + 12);
    writeId(slab, at + 16, id);
    return at + HEADER_BYTES;
  }

  readonly #flushAtEndOfTurn = (): void => {
    this.#flushDue = false;
    this.flush();
  };

  #replaceSlab(slab: Buffer): void {
    this.#slab = slab;
    this.#sent = this.#filled = 0;
  }

  #layout(instance: number, tensors: readonly Tensor[], outputs: readonly string[]): Buffer {
    if (tensors.length === 0 && outputs.length === 0) return EMPTY;
    this.#layouts[instance] ??= [];
    const layouts = this.#layouts[instance];
    for (const known of layouts) {
      if (sameNames(outputs, known.outputs) && sameDescriptions(tensors, known.tensors)) return known.json;
    }
    const described = tensors.map(({ name, datatype, shape }) => ({ name, datatype, shape }));
    const json = paddedJson([tensors.map((t) => [t.name, t.datatype, t.shape]), outputs]);
    if (layouts.unshift({ tensors: described, outputs, json }) > KEPT_LAYOUTS) layouts.pop();
    return json;
  }
}

function paddedJson(value: unknown): Buffer {
  const json = JSON.stringify(value);
  const bytes = Buffer.byteLength(json);
  return Buffer.from(json + " ".repeat(padded(bytes) - bytes));
}

function sameNames(a: readonly string[], b: readonly string[]): boolean {
  return a === b || (a.length === b.length && a.every((name, index) => name === b[index]));
}

function sameDescriptions(a: readonly Described[], b: readonly Described[]): boolean {
  if (a.length !== b.length) return false;
  for (let index = 0; index < a.length; index++) {
    const x = a[index] as Described;
    const y = b[index] as Described;
    if (x.name !== y.name || x.datatype !== y.datatype || !sameShape(x.shape, y.shape)) return false;
  }
  return true;
}
