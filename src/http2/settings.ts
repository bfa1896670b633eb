import { TABLE_BYTES } from "./hpack.ts";
import { MAX_FRAME_BYTES, MAX_HEADER_LIST_BYTES, MAX_STREAMS, STREAM_WINDOW_BYTES } from "./limits.ts";
import {
  ConnectionError,
  DEFAULT_FRAME_BYTES,
  ERROR,
  LARGEST_FRAME_BYTES,
  MAX_31_BITS,
  SETTING,
  violation,
} from "./protocol.ts";
import type { Sender } from "./sender.ts";

const ENTRY_BYTES = 6;

/** The payload of the server's first SETTINGS frame. */
export const OWN_SETTINGS: Buffer = Buffer.concat([
  settingOf(SETTING.MAX_CONCURRENT_STREAMS, MAX_STREAMS),
  settingOf(SETTING.INITIAL_WINDOW_SIZE, STREAM_WINDOW_BYTES),
  settingOf(SETTING.MAX_HEADER_LIST_SIZE, MAX_HEADER_LIST_BYTES),
]);

export const LARGE_FRAMES: Buffer = settingOf(SETTING.MAX_FRAME_SIZE, MAX_FRAME_BYTES);

export function settingOf(id: number, value: number): Buffer {
  const entry = Buffer.alloc(ENTRY_BYTES);
  entry.writeUInt16BE(id);
  entry.writeUInt32BE(value, 2);
  return entry;
}

/** Takes the payload of a client's SETTINGS frame. */
export function applySettings(entries: Buffer, sender: Sender): void {
  for (let at = 0; at < entries.length; at += ENTRY_BYTES) {
    const value = entries.readUInt32BE(at + 2);
    switch (entries.readUInt16BE(at)) {
      case SETTING.HEADER_TABLE_SIZE:
        if (value < TABLE_BYTES) sender.writer.mustEmptyTable = true;
        break;
      case SETTING.ENABLE_PUSH:
        if (value > 1) throw violation(`ENABLE_PUSH cannot be ${value}`);
        break;
      case SETTING.INITIAL_WINDOW_SIZE:
        if (value > MAX_31_BITS) throw new ConnectionError(ERROR.FLOW_CONTROL, `a window cannot be ${value}`);
        sender.streamWindowBytes = value;
        break;
      case SETTING.MAX_FRAME_SIZE:
        if (value < DEFAULT_FRAME_BYTES || value > LARGEST_FRAME_BYTES)
          throw violation(`MAX_FRAME_SIZE cannot be ${value}`);
        sender.maxFrameBytes = value;
    }
  }
}
