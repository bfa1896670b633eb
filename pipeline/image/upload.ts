// Reads a file that a client sent: as its bytes, as base64 or as a data: URL. Nothing is ever fetched.
import { StatusError } from "despina";

/** Every format of picture has a byte outside base64's alphabet by then. */
const HEAD_BYTES = 256;
const MAX_PATH_BYTES = 4096;
const URL = /^\s*[a-z][a-z0-9+.-]*:\/\//i;
const DATA_URL = /^\s*data:([^,]*),/i;
/** "/9j/" starts a JPEG's base64, but no format's starts with a slash and a letter up to v. */
const PATH = /^(\/[A-Za-v]|[.~]{1,2}\/|[A-Za-z]:\\)[ -\xff]*$|^[ -\xff]+\.[A-Za-z0-9]{2,5}$/;
const NOT_BASE64 = /[^\w+/= \t\r\n-]/;

export function fileIn(sent: Uint8Array): Buffer {
  const file = unwrap(Buffer.from(sent.buffer, sent.byteOffset, sent.length));
  if (file.length === 0) throw refusal("is empty");
  return file;
}

function unwrap(sent: Buffer): Buffer {
  const head = sent.toString("latin1", 0, HEAD_BYTES);
  const header = DATA_URL.exec(head);
  if (header) {
    const body = sent
      .toString("latin1", header[0].length)
      .replace(/%([0-9a-f]{2})/gi, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
    return /;base64$/i.test(header[1] ?? "") ? fromBase64(body) : Buffer.from(body, "latin1");
  }
  if (URL.test(head)) throw refusal("is a URL, and the server fetches none");
  if (sent.length <= MAX_PATH_BYTES && PATH.test(sent.toString("latin1").trim()))
    throw refusal("is a file's name, and the server opens none");
  return NOT_BASE64.test(head) ? sent : fromBase64(sent.toString("latin1"));
}

function fromBase64(text: string): Buffer {
  // Node.js would skip what is not base64.
  if (NOT_BASE64.test(text)) throw refusal("is neither a file nor valid base64");
  return Buffer.from(text, "base64");
}

function refusal(fault: string): StatusError {
  return new StatusError(
    "INVALID_ARG",
    `input 'image' ${fault}. Send the file's bytes, its base64 or a data: URL.`,
  );
}
