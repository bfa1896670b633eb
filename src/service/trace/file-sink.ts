import type { TraceOptions } from "./options.ts";
import type { FinishedTrace, TraceChannel, TraceSink } from "./sink.ts";
import type { TraceFiles } from "./trace-files.ts";

/** A numbered file is cut short at this size, whatever the settings ask for. */
export const MAX_HELD_CHARACTERS = 16 * 1024 * 1024;

/** Triton's trace files. It owns `files`. */
export class FileSink implements TraceSink {
  readonly #files: TraceFiles;
  readonly #channels = new Set<FileChannel>();

  constructor(files: TraceFiles) {
    this.#files = files;
  }

  open(settings: TraceOptions): TraceChannel {
    const channel: FileChannel = new FileChannel(settings, this.#files, () => this.#channels.delete(channel));
    this.#channels.add(channel);
    return channel;
  }

  [Symbol.asyncDispose](): Promise<void> {
    for (const channel of this.#channels) channel.close(false);
    return this.#files[Symbol.asyncDispose]();
  }
}

/** Holds back the traces that may end up in a numbered file. */
class FileChannel implements TraceChannel {
  readonly #settings: TraceOptions;
  readonly #files: TraceFiles;
  readonly #closed: () => void;
  #held: string[] = [];
  #heldCharacters = 0;

  constructor(settings: TraceOptions, files: TraceFiles, closed: () => void) {
    this.#settings = settings;
    this.#files = files;
    this.#closed = closed;
  }

  add(trace: FinishedTrace): void {
    const { logFrequency, count } = this.#settings;
    const records = recordsOf(trace);
    if (logFrequency === 0 && count < 0) {
      this.#files.appendToMain(records);
      return;
    }
    this.#held.push(records);
    this.#heldCharacters += records.length;
    if (this.#held.length === logFrequency || this.#heldCharacters >= MAX_HELD_CHARACTERS) this.#flush(true);
  }

  close(countReached: boolean): void {
    this.#flush(countReached || this.#settings.logFrequency > 0);
    this.#closed();
  }

  #flush(numbered: boolean): void {
    if (this.#held.length === 0) return;
    const records = this.#held.join(",");
    this.#held = [];
    this.#heldCharacters = 0;
    if (numbered) this.#files.writeNumbered(records);
    else this.#files.appendToMain(records);
  }
}

function recordsOf({ requestId, spans }: FinishedTrace): string {
  const records = spans.flatMap(({ id, parentId, model, version, marks }) => [
    {
      id,
      model_name: model,
      model_version: version,
      request_id: requestId || undefined,
      parent_id: parentId,
    },
    ...marks.map(({ name, atUs }) => ({ id, timestamps: [{ name, ns: Math.round(atUs * 1000) }] })),
  ]);
  return JSON.stringify(records).slice(1, -1);
}
