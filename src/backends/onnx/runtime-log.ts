import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { stripVTControlCharacters } from "node:util";
import { type Clock, type Timer, US_PER_SECOND } from "../../base/clock.ts";
import type { Log } from "../../base/log.ts";

export const COUNT_EVERY_US: number = 60 * US_PER_SECOND;
/** Different messages in one period. The rest are only counted. */
export const MAX_MESSAGES = 100;
const MAX_CHARACTERS = 2000;
const OTHERS = "other messages";

/** As in "2026-01-02 03:04:05.678 [W:onnxruntime:despina, graph.cc:123 Resolve] ". */
const HEADER = /^[\d :.-]*\[([VIWEF]):[^,]*?(?:label=([^,]*))?,.*?:\d+ .*?\] /;
const LEVELS: Readonly<Record<string, keyof Log>> = { V: "verbose", I: "info", W: "warn" };

/** For a session, so that its messages are logged under this label. */
export function logIdOf(label: string): string {
  return `label=${Buffer.from(label).toString("base64url")}`;
}

/**
 * Passes what a worker writes to its standard error on to the log, and counts the repeats.
 *
 * ONNX Runtime could call a function with each message instead, but it would do so from its own threads too,
 * and those would wait for ever for JavaScript's, which is inside the run.
 */
export class RuntimeLog implements Disposable {
  readonly #label: string;
  readonly #log: Log;
  readonly #clock: Clock;
  readonly #seen = new Map<string, { level: keyof Log; label: string; message: string; repeats: number }>();
  #timer: Timer | undefined;

  constructor(label: string, log: Log, clock: Clock) {
    this.#label = label;
    this.#log = log;
    this.#clock = clock;
  }

  follow(stderr: Readable): void {
    // A line with no header continues a message, or comes from a process that is crashing.
    let level: keyof Log = "error";
    let label = this.#label;
    const lines = createInterface(stderr).on("error", () => {});
    lines.on("line", (colored) => {
      const line = stripVTControlCharacters(colored.slice(0, MAX_CHARACTERS));
      const [header = "", letter, id] = HEADER.exec(line) ?? [];
      if (letter) level = LEVELS[letter] ?? "error";
      if (letter) label = id ? Buffer.from(id, "base64url").toString() : this.#label;
      if (line.trim()) this.#write(level, label, line.slice(header.length));
    });
  }

  [Symbol.dispose](): void {
    this.#timer?.cancel();
    this.#writeCounts();
  }

  #write(level: keyof Log, from: string, text: string): void {
    // One complaint names other sizes for each request.
    const pattern = from + text.replace(/\{[\d,-]*\}/g, "{}");
    const isFull = this.#seen.size >= MAX_MESSAGES && !this.#seen.has(pattern);
    const [key, label, message] = isFull ? [OTHERS, this.#label, OTHERS] : [pattern, from, text];
    const seen = this.#seen.get(key);
    if (seen) seen.repeats += 1;
    else this.#seen.set(key, { level, label, message, repeats: Number(isFull) });
    if (!seen && !isFull) this.#log[level](`${label}: ${text}`);
    this.#timer ??= this.#clock.after(COUNT_EVERY_US, () => this.#endPeriod());
  }

  #endPeriod(): void {
    this.#writeCounts();
    this.#timer =
      this.#seen.size > 0 ? this.#clock.after(COUNT_EVERY_US, () => this.#endPeriod()) : undefined;
  }

  /** A message that has not come again is forgotten. */
  #writeCounts(): void {
    for (const [key, seen] of this.#seen) {
      if (seen.repeats === 0) this.#seen.delete(key);
      else this.#log[seen.level](`${seen.label}, ${seen.repeats} more of: ${seen.message}`);
      seen.repeats = 0;
    }
  }
}
