import { type FileHandle, lstat, open, unlink } from "node:fs/promises";
import { encodeFrame, fileHeader } from "./format.ts";

/** Writes a new recording. Its user waits for each call before the next. */
export class RecordingWriter {
  readonly path: string;
  readonly #file: FileHandle;

  private constructor(path: string, file: FileHandle) {
    this.path = path;
    this.#file = file;
  }

  /** For its owner alone. Fails with EEXIST if anything has the name, a link included. */
  static async create(path: string): Promise<RecordingWriter> {
    const writer = new RecordingWriter(path, await open(path, "wx", 0o600));
    try {
      await writer.append(fileHeader());
    } catch (thrown) {
      await writer.remove();
      throw thrown;
    }
    return writer;
  }

  /** Whole frames. */
  append(frames: Buffer): Promise<void> {
    return this.#file.writeFile(frames);
  }

  /** Marks the end, without which a reader takes the file for one that was cut short. */
  async close(): Promise<void> {
    try {
      await this.append(encodeFrame({ kind: "end" }));
      await this.#file.datasync();
    } finally {
      await this.#file.close();
    }
  }

  /** For a file that holds no request. If it has been moved, whatever has its name now stays. */
  async remove(): Promise<void> {
    try {
      const [own, named] = await Promise.all([this.#file.stat(), lstat(this.path).catch(() => undefined)]);
      if (own.ino === named?.ino && own.dev === named.dev) await unlink(this.path);
    } finally {
      await this.#file.close();
    }
  }

  /** After a write that failed. */
  abandon(): Promise<void> {
    return this.#file.close();
  }
}
