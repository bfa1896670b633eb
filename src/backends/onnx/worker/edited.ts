import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import type { Edit } from "../plan.ts";

/** A copy of a protobuf message, which begins at `offset` in its file, with the edits made at any depth. */
export function edited(message: Uint8Array, edits: readonly Edit[], offset: number = 0): Uint8Array {
  const reader = new BinaryReader(message);
  const writer = new BinaryWriter();
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (type !== WireType.LengthDelimited) {
      writer.tag(number, type).raw(reader.skip(type));
      continue;
    }
    const content = reader.bytes();
    const end = offset + reader.pos;
    const start = end - content.length;
    const inside = edits.filter(({ at }) => at >= start && at < end);
    const whole = inside.find(({ at }) => at === start);
    if (whole) writer.raw(Buffer.from(whole.fields, "base64"));
    else writer.tag(number, type).bytes(inside.length > 0 ? edited(content, inside, start) : content);
  }
  return writer.finish();
}
