import { size } from "../../ui/format.ts";
import { type Draft, Mistake, quote } from "../draft.ts";

/** The most that the page takes apart, which is also what a server takes by default. */
const MOST_BYTES = 64 * 1024 ** 2;
/** By its first two bytes. Excel saves "Unicode text" in the first. */
const MARKS = new Map([
  ["255,254", "utf-16le"],
  ["254,255", "utf-16be"],
]);

/** A draft whose file has been read. */
export interface Source extends Draft {
  readonly bytes?: Uint8Array;
}

export function fileOf({ file }: Draft): File | undefined {
  if (!file) return undefined;
  if (file.blob) return new File([file.blob], file.name, { type: file.blob.type });
  throw new Mistake(`${quote(file.name)} was not kept when the page was reloaded. Add it again.`);
}

export async function sourceOf(draft: Draft): Promise<Source> {
  const file = fileOf(draft);
  if (!file) return draft;
  if (file.size > MOST_BYTES) {
    throw new Mistake(`${quote(file.name)} has ${size(file.size)}, and this page reads ${size(MOST_BYTES)}.`);
  }
  const buffer = await file.arrayBuffer().catch(() => {
    throw new Mistake(`${quote(file.name)} has changed or gone since it was chosen. Add it again.`);
  });
  return { ...draft, bytes: new Uint8Array(buffer) };
}

/** Without the fence of Markdown, in which chats and issues hold data. */
export function unfenced(text: string): string {
  const start = /^\s*```\w*\r?\n/.exec(text)?.[0];
  const end = text.trimEnd();
  return start && end.endsWith("\n```") ? end.slice(start.length, -"```".length) : text;
}

export function textOf({ text, bytes, file, encoding }: Source): string {
  if (!bytes || !file) return text.replace(/^\ufeff/, "");
  const name = quote(file.name);
  if (bytes[0] === 0x50 && bytes[1] === 0x4b && bytes[2] === 3) {
    throw new Mistake(`${name} is an archive. Save one array as .npy, or one sheet as CSV.`);
  }
  const marked = MARKS.get(bytes.subarray(0, 2).join());
  const decoded = decode(bytes, encoding ?? marked ?? "utf-8");
  // UTF-16 without its mark passes for UTF-8, with a zero beside each letter.
  if (decoded !== undefined && !decoded.includes("\0")) return decoded;
  if (marked || bytes.includes(0)) {
    throw new Mistake(`${name} is not text in UTF-8. Save it as that, or as a .npy file.`);
  }
  // Any bytes are text in some code page, and only a reader can tell whether it is the right one.
  const first = bytes.findIndex((byte) => byte > 0x7f);
  const sample = decode(bytes.subarray(Math.max(first - 15, 0), first + 15), "windows-1252");
  throw new Mistake(`${name} is not text in UTF-8. Save it as that, unless this sample reads right.`, [
    { label: `Read as Windows-1252: ${sample}`, change: { encoding: "windows-1252" } },
  ]);
}

function decode(bytes: Uint8Array, encoding: string): string | undefined {
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    return undefined;
  }
}
