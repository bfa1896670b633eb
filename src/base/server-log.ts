import { closeSync, openSync } from "node:fs";
import type { Log } from "./log.ts";
import { LogOutput } from "./log-output.ts";
import { invalid, messageOf } from "./status.ts";

export const LOG_FORMATS = ["default", "ISO8601"] as const;

export interface LogOptions {
  /** "" is standard error. */
  readonly file: string;
  readonly info: boolean;
  readonly warning: boolean;
  readonly error: boolean;
  readonly verboseLevel: number;
  readonly format: (typeof LOG_FORMATS)[number];
}

export const DEFAULT_LOG_OPTIONS: LogOptions = {
  file: "",
  info: true,
  warning: true,
  error: true,
  verboseLevel: 0,
  format: "default",
};

/** The file is chosen once, at the start. */
export type LogChanges = Partial<Omit<LogOptions, "file">>;

type Level = "I" | "W" | "E";

const STDERR = 2;

/** Control characters but tab and newline, other line breaks, and the marks that reorder text. */
const UNSAFE = /(?![\t\n])[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;

/** Only the first line of an entry starts in the first column, so no message can pose as another entry. */
export class ServerLog implements Log, Disposable {
  #settings: LogOptions;
  #file: number | undefined;
  #output: LogOutput;

  /** Throws a StatusError if the file cannot be opened. */
  constructor(settings: LogOptions) {
    this.#settings = settings;
    this.#file = settings.file === "" ? undefined : openForAppending(settings.file);
    this.#output = this.#outputTo(this.#file ?? STDERR);
  }

  get settings(): LogOptions {
    return this.#settings;
  }

  update(changes: LogChanges): void {
    this.#settings = { ...this.#settings, ...changes, file: this.#settings.file };
  }

  error(message: string): void {
    if (this.#settings.error) this.#output.write(this.#entry("E", message));
  }

  warn(message: string): void {
    if (this.#settings.warning) this.#output.write(this.#entry("W", message));
  }

  info(message: string): void {
    if (this.#settings.info) this.#output.write(this.#entry("I", message));
  }

  verbose(message: string): void {
    if (this.#settings.verboseLevel > 0) this.#output.write(this.#entry("I", message));
  }

  /** Later messages go to standard error. */
  [Symbol.dispose](): void {
    this.#output.drain();
    const file = this.#file;
    if (file === undefined) return;
    this.#file = undefined;
    this.#output = this.#outputTo(STDERR);
    closeSync(file);
  }

  #outputTo(descriptor: number): LogOutput {
    return new LogOutput(descriptor, (count) =>
      this.#entry("W", `${count} log messages were lost, because the log's destination was full`),
    );
  }

  /** Parsers of Triton's log expect a `file:line` before the bracket. */
  #entry(level: Level, message: string): string {
    const now = new Date().toISOString();
    const start =
      this.#settings.format === "ISO8601"
        ? `${now.slice(0, 19)}Z ${level}`
        : `${level}${now.slice(5, 7)}${now.slice(8, 10)} ${now.slice(11, 23)}000`;
    const text = message.trimEnd().replaceAll("\r\n", "\n").replace(UNSAFE, escaped).replaceAll("\n", "\n  ");
    return `${start} ${process.pid} despina:0] ${text}\n`;
  }
}

function escaped(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

function openForAppending(path: string): number {
  try {
    return openSync(path, "a");
  } catch (failure) {
    throw invalid(
      `cannot open the log file: ${messageOf(failure)}. Give --log-file a path that can be written.`,
    );
  }
}
