import { appendFile, writeFile } from "node:fs/promises";
import { type Clock, US_PER_SECOND, within } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import { Queue } from "../base/queue.ts";
import { messageOf } from "../base/status.ts";
import { LossAlarm } from "./loss-alarm.ts";

export const MAX_UNWRITTEN_CHARACTERS = 64 * 1024 * 1024;
const FLUSH_LIMIT_US = 10 * US_PER_SECOND;

interface Write {
  /** Undefined for the main file. */
  readonly index: number | undefined;
  records: string;
}

/**
 * Writes JSON arrays, in order and off the request path: the main file, which is complete once this is
 * disposed, and whole numbered files beside it. `records` are array elements with commas between them.
 */
export class TraceFiles implements AsyncDisposable {
  readonly #path: string;
  readonly #clock: Clock;
  readonly #log: Log;
  readonly #loss: LossAlarm;
  readonly #waiting = new Queue<Write>();
  /** The write for the main file that has not begun. Later records join it. */
  #nextOfMain: Write | undefined;
  #unwrittenCharacters = 0;
  #nextIndex = 0;
  #mainStarted = false;
  #writing: Promise<void> | undefined;
  #closed: Promise<void> | undefined;

  constructor(path: string, clock: Clock, log: Log) {
    this.#path = path;
    this.#clock = clock;
    this.#log = log;
    this.#loss = new LossAlarm(clock, log);
  }

  appendToMain(records: string): void {
    if (!this.#admit(records)) return;
    if (this.#nextOfMain) {
      this.#nextOfMain.records += `,${records}`;
      this.#unwrittenCharacters += 1;
    } else {
      this.#nextOfMain = { index: undefined, records };
      this.#enqueue(this.#nextOfMain);
    }
  }

  writeNumbered(records: string): void {
    if (this.#admit(records)) this.#enqueue({ index: this.#nextIndex++, records });
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#closed ??= within(this.#clock, FLUSH_LIMIT_US, this.#finish()).then((inTime) => {
      if (!inTime) this.#log.error(`gave up waiting for traces to be written to '${this.#path}'`);
    });
    return this.#closed;
  }

  async #finish(): Promise<void> {
    await this.#writing;
    if (this.#mainStarted) await appendFile(this.#path, "]").catch(this.#failed);
  }

  #admit(records: string): boolean {
    if (this.#closed) return false;
    if (this.#unwrittenCharacters >= MAX_UNWRITTEN_CHARACTERS) {
      this.#loss.raise("they come faster than the disk takes them. Raise the trace rate");
      return false;
    }
    this.#unwrittenCharacters += records.length;
    return true;
  }

  #enqueue(write: Write): void {
    this.#waiting.push(write);
    this.#writing ??= this.#writeAll();
  }

  async #writeAll(): Promise<void> {
    for (let write = this.#waiting.shift(); write; write = this.#waiting.shift()) {
      if (write === this.#nextOfMain) this.#nextOfMain = undefined;
      await this.#write(write).catch(this.#failed);
      this.#unwrittenCharacters -= write.records.length;
    }
    this.#writing = undefined;
  }

  async #write({ index, records }: Write): Promise<void> {
    if (index !== undefined) {
      await writeFile(`${this.#path}.${index}`, `[${records}]`);
    } else if (this.#mainStarted) {
      await appendFile(this.#path, `,${records}`);
    } else {
      await writeFile(this.#path, `[${records}`);
      this.#mainStarted = true;
    }
  }

  readonly #failed = (failure: unknown): void => {
    this.#loss.raise(`${messageOf(failure)}. Check the path in --trace-config triton,file=PATH`);
  };
}
