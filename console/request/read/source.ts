import { size } from "../../ui/format.ts";
import { type Draft, Mistake, quote } from "../draft.ts";
import { utf8Of } from "./literal.ts";

/** The most that the page takes apart, which is also what a server takes by default. */
const MOST_BYTES = 64 * 1024 ** 2;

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

export function textOf({ text, bytes, file }: Source): string {
  if (!bytes || !file) return text.replace(/^\ufeff/, "");
  if (bytes[0] === 0x50 && bytes[1] === 0x4b && bytes[2] === 3) {
    throw new Mistake(`${quote(file.name)} is an archive. Save one array as .npy, or one sheet as CSV.`);
  }
  return utf8Of(bytes, quote(file.name));
}
