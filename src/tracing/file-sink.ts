import type { Log } from "../base/log.ts";
import type { Trace } from "../contract/call.ts";
import type { TraceOptions } from "./options.ts";
import { type Detail, type FinishedTrace, Recording } from "./recording.ts";
import type { TraceChannel, TracedRequest, TraceSink } from "./sink.ts";
import { TensorAllowance } from "./tensor-allowance.ts";
import { tensorRecord } from "./tensor-records.ts";
import type { TraceFiles } from "./trace-files.ts";

/** A numbered file is cut short at this size, whatever the settings ask for. */
export const MAX_HELD_CHARACTERS = 16 * 1024 * 1024;

/** Triton's trace files. It owns `files`. */
export class FileSink implements TraceSink {
  readonly #files: TraceFiles;
  readonly #log: Log;
  readonly #channels = new Set<FileChannel>();
  #lastId = 0;

  constructor(files: TraceFiles, log: Log) {
    this.#log = log;
    this.#files = files;
  }

  open(settings: TraceOptions): TraceChannel {
    const { levels } = settings;
    const detail = {
      timestamps: levels.includes("TIMESTAMPS"),
      tensors: levels.includes("TENSORS")
        ? new TensorAllowance((message) => this.#log.warn(message))
        : undefined,
    };
    const channel: FileChannel = new FileChannel(settings, detail, this.#files, this.#nextId, () =>
      this.#channels.delete(channel),
    );
    this.#channels.add(channel);
    return channel;
  }

  [Symbol.asyncDispose](): Promise<void> {
    for (const channel of this.#channels) channel.finish(false);
    return this.#files[Symbol.asyncDispose]();
  }

  readonly #nextId = (): number => ++this.#lastId;
}

/** Holds back the traces that may end up in a numbered file. */
class FileChannel implements TraceChannel {
  readonly #settings: TraceOptions;
  readonly #detail: Detail;
  readonly #files: TraceFiles;
  readonly #nextId: () => number;
  readonly #finished: () => void;
  #closing: { readonly countReached: boolean } | undefined;
  #unfinished = 0;
  #held: string[] = [];
  #heldCharacters = 0;

  constructor(
    settings: TraceOptions,
    detail: Detail,
    files: TraceFiles,
    nextId: () => number,
    finished: () => void,
  ) {
    this.#settings = settings;
    this.#detail = detail;
    this.#files = files;
    this.#nextId = nextId;
    this.#finished = finished;
  }

  isAskedFor(): boolean {
    return false;
  }

  begin({ model, version, id }: TracedRequest): Trace {
    this.#unfinished += 1;
    const recording = new Recording(id, this.#detail, this.#nextId, (trace) => {
      this.#unfinished -= 1;
      this.#add(trace);
      if (this.#closing) this.close(this.#closing.countReached);
    });
    return recording.begin(model, version, undefined);
  }

  close(countReached: boolean): void {
    this.#closing = { countReached };
    if (this.#unfinished === 0) this.finish(countReached);
  }

  /** Writes what it holds, without waiting for the traces under way. */
  finish(countReached: boolean): void {
    this.#flush(countReached || this.#settings.logFrequency > 0);
    this.#finished();
  }

  #add(trace: FinishedTrace): void {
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
  const records = spans.flatMap(({ id, parentId, model, version, marks, tensors }) => [
    {
      id,
      model_name: model,
      model_version: version,
      request_id: requestId || undefined,
      parent_id: parentId,
    },
    ...marks.map(({ name, atUs }) => ({ id, timestamps: [{ name, ns: Math.round(atUs * 1000) }] })),
    ...tensors.map((tensor) => tensorRecord(id, tensor)),
  ]);
  return JSON.stringify(records).slice(1, -1);
}
