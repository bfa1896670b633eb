import { encodeHeaders } from "../hpack.ts";
import { FLAG, FRAME, PREFACE } from "../protocol.ts";
import { settingOf } from "../settings.ts";

export function int32(...numbers: number[]): Buffer {
  const bytes = Buffer.alloc(4 * numbers.length);
  for (const [at, number] of numbers.entries()) bytes.writeUInt32BE(number, 4 * at);
  return bytes;
}

export function frame(
  type: number,
  flags: number,
  id: number,
  payload: Uint8Array = Buffer.alloc(0),
): Buffer {
  return Buffer.concat([int32(payload.length * 256 + type), Buffer.of(flags), int32(id), payload]);
}

export const settings = (...entries: [number, number][]) =>
  frame(FRAME.SETTINGS, 0, 0, Buffer.concat(entries.map(([id, value]) => settingOf(id, value))));
export const windowUpdate = (id: number, bytes: number) => frame(FRAME.WINDOW_UPDATE, 0, id, int32(bytes));
export const reset = (id: number) => frame(FRAME.RST_STREAM, 0, id, int32(8));

export const OPENING = Buffer.concat([PREFACE, settings()]);
export const REQUEST = encodeHeaders({
  ":method": "POST",
  ":scheme": "http",
  ":authority": "a",
  ":path": "/",
});

function inFrames(bytes: Buffer, make: (part: Buffer, isFirst: boolean, isLast: boolean) => Buffer): Buffer {
  const frames = [];
  for (let at = 0; at === 0 || at < bytes.length; at += 16_384) {
    frames.push(make(bytes.subarray(at, at + 16_384), at === 0, at + 16_384 >= bytes.length));
  }
  return Buffer.concat(frames);
}

export const headers = (id: number, block = REQUEST, flags = 0) =>
  inFrames(block, (part, isFirst, isLast) =>
    frame(
      isFirst ? FRAME.HEADERS : FRAME.CONTINUATION,
      (isFirst ? flags : 0) | (isLast ? FLAG.END_HEADERS : 0),
      id,
      part,
    ),
  );

export const data = (id: number, bytes: Buffer, flags = 0) =>
  inFrames(bytes, (part, _, isLast) => frame(FRAME.DATA, isLast ? flags : 0, id, part));

/** `count` frames, or groups of them. `make` gets a new stream id for each. */
export const repeated = (count: number, make: (id: number) => Buffer | Buffer[], firstId = 1) =>
  Buffer.concat(Array.from({ length: count }, (_, at) => make(firstId + 2 * at)).flat());

/** The whole frames at the start of these bytes, and the rest. */
export function parse(bytes: Buffer) {
  const frames = [];
  let at = 0;
  while (at + 9 <= bytes.length && at + 9 + bytes.readUIntBE(at, 3) <= bytes.length) {
    const payload = bytes.subarray(at + 9, at + 9 + bytes.readUIntBE(at, 3));
    frames.push({ type: bytes[at + 3], flags: bytes[at + 4], id: bytes.readUInt32BE(at + 5), payload });
    at += 9 + payload.length;
  }
  return { frames, rest: bytes.subarray(at) };
}
