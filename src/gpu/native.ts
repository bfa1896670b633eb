import { createRequire } from "node:module";

export type Koffi = typeof import("koffi");
export type NativeFunction = ReturnType<ReturnType<Koffi["load"]>["func"]>;

/** Not imported, because the server must start where koffi has no build. */
export function loadKoffi(): Koffi {
  return createRequire(import.meta.url)("koffi");
}

const TEXT_BYTES = 256;

/** The string that a C function writes to a buffer. */
export function textFrom(write: (buffer: Buffer, bytes: number) => void): string {
  const buffer = Buffer.alloc(TEXT_BYTES);
  write(buffer, TEXT_BYTES - 1);
  return buffer.toString("utf8", 0, buffer.indexOf(0));
}
