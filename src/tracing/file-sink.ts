import { Leases } from "../base/lease.ts";
import type { Log } from "../base/log.ts";
import { messageOf } from "../base/status.ts";
import { Pace, runSteps, type Steps } from "../base/steps.ts";
import type { Trace } from "../contract/call.ts";
import { AskedAllowance, traceparentOf } from "./asked-allowance.ts";
import type { TraceOptions } from "./options.ts";
import type { TraceChannel, TracedRequest, TraceOrigin, TraceSink } from "./sink.ts";
import { TensorAllowance } from "./tensor-allowance.ts";
import { tensorRecord } from "./tensor-records.ts";
import { type Detail, type FinishedTrace, TraceBuilder } from "./trace-builder.ts";
import type { TraceFiles } from "./trace-files.ts";

/** A numbered file is cut short at this size, whatever the settings ask for. */
export const MAX_HELD_CHARACTERS = 16 * 1024 * 1024;

/** Triton's trace files. It owns `files`. */
export class FileSink implements TraceSink {
  readonly #files: TraceFiles;
  readonly #log: Log;
  readonly #channels = new Set<FileChannel>();
  /** One for each trace that has ended, and is being turned into text. */
  readonly #formatting = new Leases();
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
    const channel: FileChannel = new FileChannel(
      settings,
      detail,
      new AskedAllowance((message) => this.#log.warn(message)),
      this.#files,
      this.#nextId,
      this.#format,
      () => this.#channels.delete(channel),
    );
    this.#channels.add(channel);
    return channel;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#formatting.count > 0) await this.#formatting.drained();
    for (const channel of this.#channels) channel.finish(false);
    return this.#files[Symbol.asyncDispose]();
  }

  readonly #nextId = (): number => ++this.#lastId;

  readonly #format = (steps: Steps<void>): void => {
    const lease = this.#formatting.take();
    function* leased(): Steps<void> {
      using _lease = lease;
      yield* steps;
    }
    runSteps(
      leased(),
      () => true,
      (thrown) => this.#log.error(`a trace is lost: ${messageOf(thrown)}`),
    );
  };
}

/** Holds back the traces that may end up in a numbered file. */
class FileChannel implements TraceChannel {
  readonly countsAsked = true;
  readonly #settings: TraceOptions;
  readonly #detail: Detail;
  readonly #asked: AskedAllowance;
  readonly #files: TraceFiles;
  readonly #nextId: () => number;
  readonly #format: (steps: Steps<void>) => void;
  readonly #finished: () => void;
  #closing: { readonly countReached: boolean } | undefined;
  #unfinished = 0;
  #held: string[] = [];
  #heldCharacters = 0;

  constructor(
    settings: TraceOptions,
    detail: Detail,
    asked: AskedAllowance,
    files: TraceFiles,
    nextId: () => number,
    format: (steps: Steps<void>) => void,
    finished: () => void,
  ) {
    this.#settings = settings;
    this.#detail = detail;
    this.#asked = asked;
    this.#files = files;
    this.#nextId = nextId;
    this.#format = format;
    this.#finished = finished;
  }

  isAskedFor(origin: TraceOrigin): boolean {
    return this.#asked.grants(origin);
  }

  begin({ model, version, id, origin, isAskedFor }: TracedRequest): Trace {
    const links = {
      x_request_id: origin?.timing?.requestId || undefined,
      traceparent: traceparentOf(origin),
    };
    if (isAskedFor) this.#asked.began();
    this.#unfinished += 1;
    const builder = new TraceBuilder(id, this.#detail, this.#nextId, (trace) =>
      this.#format(this.#end(trace, links, isAskedFor)),
    );
    return builder.begin(model, version, undefined);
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

  *#end(trace: FinishedTrace, links: object, isAskedFor: boolean): Steps<void> {
    try {
      const records = yield* recordsOf(trace, links);
      if (isAskedFor) this.#asked.written(Buffer.byteLength(records));
      this.#add(records);
    } finally {
      this.#detail.tensors?.release(trace.tensorBytes);
      this.#unfinished -= 1;
      if (this.#closing) this.close(this.#closing.countReached);
    }
  }

  #add(records: string): void {
    const { logFrequency, count } = this.#settings;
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

/** `links` are fields for the first record, by which the request can be found elsewhere. */
function* recordsOf({ requestId, spans }: FinishedTrace, links: object): Steps<string> {
  const pace = new Pace();
  let text = "";
  for (const { id, parentId, model, version, marks, tensors } of spans) {
    const records = [
      {
        id,
        model_name: model,
        model_version: version,
        request_id: requestId || undefined,
        parent_id: parentId,
        ...(parentId === undefined && links),
      },
      ...marks.map(({ name, atUs }) => ({ id, timestamps: [{ name, ns: Math.round(atUs * 1000) }] })),
    ];
    text += (text && ",") + JSON.stringify(records).slice(1, -1);
    for (const tensor of tensors) text += `,${yield* tensorRecord(id, tensor, pace)}`;
  }
  return text;
}
