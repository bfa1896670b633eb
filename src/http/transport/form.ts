import { createRequire } from "node:module";
import type { BusboyInstance } from "@fastify/busboy";
import { invalid, messageOf, type StatusError } from "../../base/status.ts";
import { Pace, type Steps } from "../../base/steps.ts";
import { type Payload, payloadOf, piecesOf } from "../../tensor/payload.ts";
import type { Exchange } from "./exchange.ts";

export const MAX_FORM_PARTS = 1024;
/** Room for a boundary, which may have 70 characters. A search for a longer one could be slow. */
const MAX_TYPE_CHARACTERS = 256;
const MAX_PART_HEAD_BYTES = 8 * 1024;
/** The parser cannot be stopped within a write, where every few bytes may start a part, and each part is a stream. */
const WRITE_BYTES = 4 * 1024;

export interface FormPart {
  readonly name: string;
  /** It has a file's name. */
  readonly isFile: boolean;
  /** A view of the body, so it costs no more of the budget. */
  readonly data: Payload;
}

export function isForm({ headers }: Exchange): boolean {
  return /^multipart\/form-data\b/i.test(headers["content-type"] ?? "");
}

/** The parts of a `multipart/form-data` body, in their order. */
export function* readForm({ headers }: Exchange, body: Payload): Steps<FormPart[]> {
  const parser = parserFor(headers["content-type"] ?? "");
  const parts: { name: string; isFile: boolean; pieces: Buffer[] }[] = [];
  let failure: StatusError | undefined;
  let finished = false;
  const fail = (thrown: unknown): void => {
    failure ??= malformed(messageOf(thrown));
  };
  parser.on("file", (name: string | undefined, stream, filename: string | undefined) => {
    const pieces: Buffer[] = [];
    if (name === undefined) fail("a part has no name");
    else parts.push({ name, isFile: filename !== undefined, pieces });
    stream.on("data", (piece) => pieces.push(piece)).on("error", fail);
  });
  parser.on("partsLimit", () => {
    failure ??= invalid(`a form may have ${MAX_FORM_PARTS} parts. Send the others in another request.`);
  });
  parser.on("error", fail).on("finish", () => {
    finished = true;
  });

  const pace = new Pace();
  for (const piece of piecesOf(body)) {
    for (let at = 0; at < piece.length; at += WRITE_BYTES) {
      const slice = piece.subarray(at, at + WRITE_BYTES);
      const keepsUp = parser.write(slice);
      if (pace.due(slice.length) || !keepsUp) yield;
      if (failure) throw failure;
    }
  }
  parser.end();
  // Its streams wait for nothing but ticks, so by the next turn they have ended, or never will.
  yield;
  if (failure || !finished) throw failure ?? malformed("it has no proper end");
  return parts.map(({ name, isFile, pieces }) => ({ name, isFile, data: payloadOf(pieces) }));
}

function parserFor(type: string): BusboyInstance {
  if (type.length > MAX_TYPE_CHARACTERS) throw malformed("its boundary is too long");
  // Not imported: most servers never see a form, and it would add to every start.
  const { Busboy }: typeof import("@fastify/busboy") = createRequire(import.meta.url)("@fastify/busboy");
  try {
    return new Busboy({
      headers: { "content-type": type },
      // As a field, a part would be decoded, and cut at a limit of its own.
      isPartAFile: () => true,
      limits: { parts: MAX_FORM_PARTS, headerSize: MAX_PART_HEAD_BYTES },
    });
  } catch (thrown) {
    throw malformed(messageOf(thrown));
  }
}

function malformed(cause: string): StatusError {
  return invalid(
    `the multipart form cannot be read: ${cause}. Let the client write the Content-Type, as curl -F does.`,
  );
}
