/** Bytes that lie in the pieces in which a socket delivered them. Joining them would cost a copy. */
export class Rope {
  readonly pieces: readonly Buffer[];
  readonly length: number;

  constructor(pieces: readonly Buffer[], length: number) {
    this.pieces = pieces;
    this.length = length;
  }
}

export type Payload = Buffer | Rope;

export const EMPTY: Buffer = Buffer.alloc(0);

export function payloadOf(pieces: readonly Buffer[]): Payload {
  if (pieces.length <= 1) return pieces[0] ?? EMPTY;
  let length = 0;
  for (const piece of pieces) length += piece.length;
  return new Rope(pieces, length);
}

export function piecesOf(payload: Payload): readonly Buffer[] {
  return payload instanceof Rope ? payload.pieces : [payload];
}

/** Copies only a rope. The result may start at any address, so it may not suit a typed array. */
export function flatten(payload: Payload): Buffer {
  return payload instanceof Rope ? Buffer.concat(payload.pieces, payload.length) : payload;
}

/** A copy that shares no memory with the original, for bytes that must outlive a lease. */
export function copyOf(payload: Payload): Buffer {
  const copy = Buffer.allocUnsafeSlow(payload.length);
  copyInto(payload, copy, 0);
  return copy;
}

export function copyInto(payload: Payload, target: Uint8Array, offset: number): void {
  if (!(payload instanceof Rope)) {
    target.set(payload, offset);
    return;
  }
  let at = offset;
  for (const piece of payload.pieces) {
    target.set(piece, at);
    at += piece.length;
  }
}

/** A view, not a copy. The range must lie inside the payload. */
export function slice(payload: Payload, start: number, end: number): Payload {
  if (!(payload instanceof Rope)) return payload.subarray(start, end);
  const pieces: Buffer[] = [];
  let at = 0;
  for (const piece of payload.pieces) {
    if (at >= end) break;
    if (at + piece.length > start) pieces.push(piece.subarray(Math.max(start - at, 0), end - at));
    at += piece.length;
  }
  return payloadOf(pieces);
}
