import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { invalid, messageOf } from "../../base/status.ts";
import { checksumKey } from "../../config/agents.ts";

const CHUNK_BYTES = 512 * 1024;

/** Checks one parameter of the checksum agent. The errors begin with Triton's words. */
export async function verifyChecksum(
  directory: string,
  key: string,
  expected: string,
  abort?: AbortSignal,
): Promise<void> {
  const { algorithm, file } = checksumKey(key);
  const found = await hashOf(join(directory, file), algorithm, abort).catch(
    (error: NodeJS.ErrnoException) => {
      abort?.throwIfAborted();
      const cause = error.code === "ENOENT" ? "No such file or directory" : messageOf(error);
      throw invalid(
        `failed to open text file for read ${file}: ${cause}. Give the file's path from the model's folder.`,
      );
    },
  );
  const digest = digestIn(expected, found.length);
  if (digest === found) return;
  throw invalid(
    `Mismatched ${algorithm} hash for file ${file}, expect: ${expected}, got: ${found}. ` +
      (digest
        ? "Restore the file, or correct the checksum if the change is meant."
        : `Give one ${algorithm} digest, which has ${found.length} hexadecimal digits.`),
  );
}

/** People paste whole lines of sha256sum, openssl or a Git LFS pointer. Undefined if there is none, or a choice. */
function digestIn(text: string, digits: number): string | undefined {
  const [digest, another] = new Set(text.toLowerCase().match(new RegExp(`\\b[0-9a-f]{${digits}}\\b`, "g")));
  return another ? undefined : digest;
}

async function hashOf(path: string, algorithm: string, signal: AbortSignal | undefined): Promise<string> {
  if (!(await stat(path)).isFile()) throw new Error("it is not a regular file");
  const hash = createHash(algorithm);
  await pipeline(createReadStream(path, { highWaterMark: CHUNK_BYTES }), hash, { signal });
  return hash.digest("hex");
}
