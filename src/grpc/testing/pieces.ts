import fc from "fast-check";
import { payloadOf } from "../../tensor/payload.ts";

export const SEEDED = { seed: 20_260_101, numRuns: 300 };

/** Lengths at which a socket might cut what it delivers. */
export const cuts = fc.array(fc.integer({ min: 1, max: 40 }), { maxLength: 30 });

export function cutUp(bytes: Uint8Array, lengths: number[]): Buffer[] {
  const whole = Buffer.from(bytes);
  const pieces = [];
  let at = 0;
  for (const length of [...lengths, whole.length]) {
    if (at < whole.length) pieces.push(whole.subarray(at, at + length));
    at += length;
  }
  return pieces;
}

export const inPieces = (bytes: Uint8Array, lengths: number[]) => payloadOf(cutUp(bytes, lengths));
