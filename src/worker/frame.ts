/**
 * The wire protocol between the server and a worker. python/despina_worker/wire.py is its twin.
 *
 *     header    u32 size, u8 kind, u8 flags, u16 instance, u32 metadata size, u32 layout size, u64 id
 *     metadata  JSON, or nothing where every field has its default
 *     layout    JSON: [[[name, datatype, shape], ...], [wanted output, ...]], or nothing
 *     tensors   for each: u32 size, u32 offset in shared memory; if that is 0, the bytes
 *
 * Numbers are little-endian, and each part is padded to 8 bytes so that arrays can be used in place.
 * `instance` is 0 but in an ONNX worker, which runs several. Each numbers its own calls.
 * Layouts repeat from call to call, so both sides parse one only when it is new.
 */
import type { Tensor } from "../tensor/tensor.ts";

export const HEADER_BYTES = 24;
export const TENSOR_HEADER_BYTES = 8;
export const MAX_FRAME_BYTES = 2 ** 31 - 1;
/** A model that calls another has requests and responses in turn on each socket. */
export const KEPT_LAYOUTS = 4;

export const Kind = {
  /** To a worker: one call of a batch. From a worker: a call to another model. */
  REQUEST: 1,
  RESPONSE: 2,
  /** `execute` has returned. Three f64 follow the header: microseconds for inputs, model and outputs. */
  EXECUTED: 3,
  /** The metadata is one of messages.ts. An id of 0 wants no result. */
  MESSAGE: 4,
  /** Of the message with this id. The metadata is `{ value }` or `{ error }`. */
  RESULT: 5,
} as const;

export const Flag = {
  /** The last request of its batch, or the last response of its request. */
  LAST: 1,
  /** A response that only says that it is the last, or an execution that was skipped. */
  EMPTY: 2,
  /** The worker's request takes any number of responses. */
  STREAM: 4,
  /** The worker's running execution waits for this request. */
  BLOCKING: 8,
  /** The thread that reads the work socket made this request, and wants the response there. */
  INLINE: 16,
} as const;

/** The descriptors that a worker inherits. */
export const Descriptor = {
  /** To the worker, which reads it between executions. */
  WORK: 3,
  /** Frames that cannot wait for `execute` to return. The way back carries plain text: stack dumps. */
  CONTROL: 4,
  MEMORY: 5,
  /**
   * Every frame from the worker. Linux wakes a thread that waits to read a socket whenever the peer reads
   * from it, so a socket that went both ways would wake the worker twice for each call.
   */
  REPLY: 6,
} as const;

export interface Frame {
  readonly kind: number;
  readonly flags: number;
  readonly id: number;
  readonly metadata: unknown;
  readonly tensors: readonly Tensor[];
  /** Of a request: the outputs that it wants. */
  readonly outputs: readonly string[];
}

export interface ReceivedFrame extends Frame {
  readonly instance: number;
  /** Present if a tensor lies in shared memory. The receiver owns it. */
  readonly lease: Disposable | undefined;
  /** What follows the header of an EXECUTED frame. */
  readonly durationsUs: Durations | undefined;
}

/** The other side has sent what it may not. Any other exception is a fault of this side's own. */
export class ProtocolError extends Error {}

export type Durations = readonly [input: number, infer: number, output: number];

export const NONE: readonly never[] = [];

export function padded(bytes: number): number {
  return bytes + (-bytes & 7);
}

const WORD = 2 ** 32;

/** Ids never wrap around: a busy instance would use up 32 bits in a day. */
export function readId(buffer: Buffer, at: number): number {
  return buffer.readUInt32LE(at) + buffer.readUInt32LE(at + 4) * WORD;
}

export function writeId(buffer: Buffer, at: number, id: number): void {
  buffer.writeUInt32LE(id % WORD, at);
  buffer.writeUInt32LE(Math.floor(id / WORD), at + 4);
}
