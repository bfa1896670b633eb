import { Literal, ONE_LINE, write } from "../data/json.ts";

/** Numbers or booleans, already written as JSON, since there may be millions. */
export class NumberList extends Literal {}

/** The parts of a multipart form. */
export class Upload {
  readonly parts: readonly (readonly [name: string, value: string | File])[];

  constructor(parts: Upload["parts"]) {
    this.parts = parts;
  }
}

/** What a form sends, and what its code sends. */
export interface ModelRequest {
  readonly url: string;
  /** Any other object goes as JSON. */
  readonly body: File | Upload | object;
  readonly streams: boolean;
}

/** A request as it leaves the browser. */
export interface Encoded {
  readonly url: string;
  readonly body: Blob | FormData;
  readonly headers?: readonly [string, string][];
}

/** Under any other type, a file of text could be taken for JSON. */
export const FILE_TYPE = "application/octet-stream";

export function requestTo(path: string, body: ModelRequest["body"], streams = false): ModelRequest {
  return { url: new URL(path, location.href).href, body, streams };
}

export function encoded({ url, body }: ModelRequest): Encoded {
  if (body instanceof File) return { url, body: new Blob([body], { type: FILE_TYPE }) };
  if (!(body instanceof Upload))
    return { url, body: new Blob([write(body, ONE_LINE)], { type: "application/json" }) };
  const form = new FormData();
  for (const [name, value] of body.parts) {
    // A browser turns the line breaks of a plain part into CRLF, but leaves a file's alone.
    form.append(name, typeof value === "string" && /[\r\n]/.test(value) ? new Blob([value]) : value);
  }
  return { url, body: form };
}
