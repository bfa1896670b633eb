import { lstat } from "node:fs/promises";
import { extname } from "node:path";
import { invalid, messageOf, unavailable } from "../base/status.ts";
import { RecordingWriter } from "./writer.ts";

/** Less would hold no request worth the file. */
export const LEAST_FILE_BYTES = 4096;

/**
 * Takes the first free name of `a.rec`, `a.2.rec` and so on, so that a restart or a second replica destroys nothing.
 * The earlier files count against the size, or a server that keeps restarting would fill the disk. Throws
 * UNAVAILABLE if there is no room, and INVALID_ARG for a path that will not do.
 */
export async function createNextFile(
  file: string,
  maxBytes: number,
): Promise<{ writer: RecordingWriter; roomBytes: number }> {
  const extension = extname(file);
  const stem = file.slice(0, file.length - extension.length);
  let roomBytes = maxBytes;
  for (let number = 1; roomBytes >= LEAST_FILE_BYTES; number++) {
    const path = number === 1 ? file : `${stem}.${number}${extension}`;
    const taken = await lstat(path).catch(() => undefined);
    if (taken && !taken.isFile() && !taken.isSymbolicLink()) {
      throw invalid(`cannot record to '${path}': it is a folder, a pipe or a device. Name a file.`);
    }
    roomBytes -= taken?.size ?? 0;
    try {
      if (!taken) return { writer: await RecordingWriter.create(path), roomBytes };
    } catch (thrown) {
      const { code } = thrown as NodeJS.ErrnoException;
      const cause = `cannot record to '${path}': ${messageOf(thrown)}.`;
      if (code === "ENOSPC" || code === "EDQUOT") throw unavailable(`${cause} Make room on the disk.`);
      if (code !== "EEXIST")
        throw invalid(`${cause} Name a file in a folder that exists and can be written.`);
    }
  }
  throw unavailable(
    `cannot record to '${file}': earlier recordings of that name take up --record-max-size. Move them away, or raise it.`,
  );
}
