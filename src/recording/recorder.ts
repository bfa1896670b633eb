import { type Clock, US_PER_SECOND, within } from "../base/clock.ts";
import { counted } from "../base/counted.ts";
import type { Log } from "../base/log.ts";
import { messageOf } from "../base/status.ts";
import { SEQUENCE_END, SEQUENCE_START } from "../contract/inference.ts";
import { flatten, payloadOf } from "../tensor/payload.ts";
import { type Arrival, Capture } from "./capture.ts";
import { encodeRecord } from "./encode.ts";
import { createNextFile } from "./new-file.ts";
import { type OpenSequence, OpenSequences } from "./open-sequences.ts";
import type { RecordOptions } from "./options.ts";
import { Rates } from "./rates.ts";
import type { TrafficRecord } from "./record.ts";
import { Shares } from "./shares.ts";
import { type Reason, Tally } from "./tally.ts";
import type { RecordingWriter } from "./writer.ts";

const MIB = 1024 * 1024;
/** For requests that are being answered, and those that wait for the disk. */
export const MEMORY_BYTES = 128 * MIB;
/** The file's header and its last frame. */
const ENDS_BYTES = 64;
/** Frames are joined into writes of about this size. */
const WRITE_BYTES = MIB;
const FLUSH_US = 5 * US_PER_SECOND;

export interface RecorderParts {
  readonly clock: Clock;
  readonly log: Log;
}

interface Frame {
  readonly model: string;
  readonly bytes: Buffer;
}

/** Samples requests into a file. Nothing here waits for the disk, but its disposal. */
export class Recorder implements AsyncDisposable {
  readonly tally: Tally;
  readonly #writer: RecordingWriter;
  readonly #parts: RecorderParts;
  readonly #models: ReadonlySet<string>;
  readonly #rates: Rates;
  readonly #disk: Shares;
  readonly #memory = new Shares(MEMORY_BYTES);
  readonly #sequences = new OpenSequences();
  /** What to add to the clock for the time since 1970. */
  readonly #epochUs: number;
  readonly #unwritten: Frame[] = [];
  #writing: Promise<void> | undefined;
  #failed = false;
  #closed = false;

  constructor(writer: RecordingWriter, { rate, maxBytes, models }: RecordOptions, parts: RecorderParts) {
    this.#writer = writer;
    this.#parts = parts;
    this.tally = new Tally(parts.log);
    this.#models = new Set(models);
    this.#rates = new Rates(rate, parts.clock);
    this.#disk = new Shares(maxBytes - ENDS_BYTES);
    this.#epochUs = Date.now() * 1000 - parts.clock.nowUs();
  }

  /** Throws as `createNextFile` does. */
  static async open(options: RecordOptions, parts: RecorderParts): Promise<Recorder> {
    const { writer, roomBytes } = await createNextFile(options.file, options.maxBytes);
    const note = writer.path === options.file ? "" : `, since '${options.file}' exists`;
    parts.log.info(`recording traffic to '${writer.path}'${note}: at most ${roomBytes} bytes`);
    return new Recorder(writer, { ...options, maxBytes: roomBytes }, parts);
  }

  covers(model: string): boolean {
    return this.#models.size === 0 || this.#models.has(model);
  }

  /** False for a request that need not be looked at, which is then counted. Ask before `begin`. */
  wants(model: string): boolean {
    if (this.#closed || !this.covers(model)) return false;
    const reason = this.#sequences.has(model) ? undefined : this.#whyNot(model);
    if (reason) this.tally.leftOut(reason);
    return !reason;
  }

  /**
   * Call it in the order of arrival, and end the result. Sequences of one model and id are the same only within one
   * `scope`, such as a version and a client's key. With no scope, the model has no sequences.
   */
  begin(arrival: Arrival, scope: string | undefined): Capture | undefined {
    const { model } = arrival;
    const place = this.#place(arrival, scope);
    if (typeof place === "string") {
      this.tally.leftOut(place);
      return undefined;
    }
    const step = place && { number: place.number, step: place.steps++ };
    if (arrival.request.flags & SEQUENCE_END) this.#sequences.remove(place);
    this.#rates.charge(model, 1);
    let held = 0;
    const capture = new Capture(arrival, {
      hold: (bytes) => {
        if (!this.#memory.take(model, bytes)) return false;
        held += bytes;
        // Copies take the server's time, so each MiB counts as a request.
        this.#rates.charge(model, Math.floor(held / MIB) - Math.floor((held - bytes) / MIB));
        return true;
      },
      ended: (outcome, detail) => {
        this.#memory.release(model, held);
        const reason = typeof outcome === "string" ? outcome : this.#enqueue({ ...outcome, sequence: step });
        if (reason) this.tally.leftOut(reason, detail);
        // The steps after one that is missing, or half done, could not be replayed.
        if (reason || (typeof outcome !== "string" && outcome.cancelled)) this.#sequences.remove(place);
      },
    });
    return capture.open ? capture : undefined;
  }

  /** A request went by unread. It may have been a step of any sequence of its model, if that is known. */
  missed(model: string | undefined, reason: Reason, detail?: string): void {
    this.tally.leftOut(reason, detail);
    this.#sequences.removeAll(model);
  }

  /** Writes what has ended, and logs what the file holds. */
  async [Symbol.asyncDispose](): Promise<void> {
    const { clock, log } = this.#parts;
    const { path } = this.#writer;
    this.#closed = true;
    if (!(await within(clock, FLUSH_US, this.#close()))) {
      log.error(`the disk did not take the last of the recording '${path}' in time. It opens up to the cut.`);
    }
    const count = this.tally.outcomes.get("recorded");
    const head = count ? `recorded ${counted(count, "request")} in '${path}'` : "recorded no request";
    log.info([head, ...this.tally.lines()].join("\n"));
  }

  #whyNot(model: string): Reason | undefined {
    if (this.#failed) return "disk";
    if (!this.#disk.mayStart(model)) return "size";
    if (!this.#rates.allows(model)) return "rate";
    return this.#memory.mayStart(model) ? undefined : "memory";
  }

  /** The request's sequence, or why it is not taken. */
  #place({ model, request }: Arrival, scope: string | undefined): OpenSequence | Reason | undefined {
    const id = request.sequenceId;
    if (id === undefined || scope === undefined) return this.#whyNot(model);
    const key = JSON.stringify([model, scope, typeof id, String(id)]);
    const open = this.#sequences.find(key);
    if (!(request.flags & SEQUENCE_START)) return open ?? "sequence";
    this.#sequences.remove(open);
    return this.#whyNot(model) ?? this.#sequences.open(model, key);
  }

  #enqueue(record: TrafficRecord): Reason | undefined {
    if (this.#failed || this.#closed) return "disk";
    const { model } = record;
    const bytes = encodeRecord({ ...record, arrivedUs: record.arrivedUs + this.#epochUs });
    if (!this.#memory.take(model, bytes.length)) return "memory";
    if (!this.#disk.take(model, bytes.length)) {
      this.#memory.release(model, bytes.length);
      return "size";
    }
    this.#unwritten.push({ model, bytes });
    this.#writing ??= this.#write();
    return undefined;
  }

  /** It always awaits before it ends, so `#writing` is set before it is cleared. */
  async #write(): Promise<void> {
    while (this.#unwritten.length > 0) {
      let size = 0;
      const last = this.#unwritten.findIndex(({ bytes }) => {
        size += bytes.length;
        return size >= WRITE_BYTES;
      });
      const frames = this.#unwritten.splice(0, last < 0 ? this.#unwritten.length : last + 1);
      const joined = flatten(payloadOf(frames.map(({ bytes }) => bytes)));
      if (!this.#failed) await this.#writer.append(joined).catch((thrown) => this.#fail(thrown));
      for (const { model, bytes } of frames) {
        this.#memory.release(model, bytes.length);
        if (this.#failed) this.tally.leftOut("disk");
        else this.tally.recorded(model);
      }
    }
    this.#writing = undefined;
  }

  async #close(): Promise<void> {
    await this.#writing;
    const writer = this.#writer;
    try {
      if (this.#failed) await writer.abandon();
      // An empty file would only keep the next run from its name.
      else await (this.tally.outcomes.get("recorded") ? writer.close() : writer.remove());
    } catch (thrown) {
      this.#fail(thrown);
    }
  }

  /** Part of a frame may have been written, and nothing could be read after it. */
  #fail(thrown: unknown): void {
    if (this.#failed) return;
    this.#failed = true;
    this.#parts.log.error(
      `the recording '${this.#writer.path}' has stopped. It opens up to the cut, and requests are still served. The cause: ${messageOf(thrown)}`,
    );
  }
}
