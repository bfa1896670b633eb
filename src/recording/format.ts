/**
 * The bytes of a recording, which docs/changes/recording.md promises.
 *
 *     file   "DESPINA-REC\n", u32 version, frames
 *     frame  u32 JSON size, u32 data size, u32 CRC-32 of both parts, u32 CRC-32 of these 12 bytes, JSON, data
 *
 * Numbers are little-endian. The sizes have a checksum of their own, so that a reader can tell a damaged size from
 * a file that was cut short. New kinds of frame and new fields need no new version, since readers skip them.
 */
import { crc32 } from "node:zlib";

export const MAGIC = Buffer.from("DESPINA-REC\n");
export const VERSION = 1;
export const FILE_HEADER_BYTES = MAGIC.length + 4;
export const FRAME_HEADER_BYTES = 16;
export const MAX_FRAME_BYTES = 2 ** 30;

export function fileHeader(): Buffer {
  const header = Buffer.alloc(FILE_HEADER_BYTES);
  header.writeUInt32LE(VERSION, MAGIC.copy(header));
  return header;
}

/** A copy of the data, which `fill` writes into zeroes. */
export function encodeFrame(json: object, dataBytes = 0, fill?: (data: Buffer) => void): Buffer {
  const text = JSON.stringify(json);
  const jsonBytes = Buffer.byteLength(text);
  const frame = Buffer.alloc(FRAME_HEADER_BYTES + jsonBytes + dataBytes);
  frame.write(text, FRAME_HEADER_BYTES);
  fill?.(frame.subarray(FRAME_HEADER_BYTES + jsonBytes));
  frame.writeUInt32LE(jsonBytes, 0);
  frame.writeUInt32LE(dataBytes, 4);
  frame.writeUInt32LE(crc32(frame.subarray(FRAME_HEADER_BYTES)), 8);
  frame.writeUInt32LE(crc32(frame.subarray(0, 12)), 12);
  return frame;
}

export interface FrameHeader {
  readonly jsonBytes: number;
  readonly dataBytes: number;
  readonly checksum: number;
}

/** Undefined if it is damaged. */
export function decodeFrameHeader(header: Buffer): FrameHeader | undefined {
  const jsonBytes = header.readUInt32LE(0);
  const dataBytes = header.readUInt32LE(4);
  if (header.readUInt32LE(12) !== crc32(header.subarray(0, 12))) return undefined;
  if (FRAME_HEADER_BYTES + jsonBytes + dataBytes > MAX_FRAME_BYTES) return undefined;
  return { jsonBytes, dataBytes, checksum: header.readUInt32LE(8) };
}

export function matchesChecksum({ checksum }: FrameHeader, json: Buffer, data: Buffer): boolean {
  // zlib takes a buffer with no memory as the request to start again.
  return checksum === (data.length === 0 ? crc32(json) : crc32(data, crc32(json)));
}
