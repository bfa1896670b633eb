import { isUtf8 } from "node:buffer";

export interface Decoded {
  /** Every line ends in LF. */
  readonly text: string;
  /** Some bytes were not UTF-8 and became U+FFFD. In a comment they do no harm. */
  readonly lossy: boolean;
}

export function decodeFile(bytes: Uint8Array): Decoded {
  const encoding = encodingOf(bytes);
  return {
    text: new TextDecoder(encoding).decode(bytes).replace(/\r\n?/g, "\n"),
    lossy: encoding === "utf-8" && !isUtf8(bytes),
  };
}

/** A configuration starts with an ASCII character, so UTF-16 shows even without a byte order mark. */
function encodingOf([first, second]: Uint8Array): string {
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return "utf-16le";
  if ((first === 0xfe && second === 0xff) || (first === 0 && second)) return "utf-16be";
  return "utf-8";
}
