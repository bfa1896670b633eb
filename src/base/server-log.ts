import { closeSync, constants, fstatSync, openSync } from "node:fs";
import type { AccessLog } from "./log-access.ts";
import { formatEntry, type Level, type LogFields, type LogFormat } from "./log-format.ts";
import { LogOutput } from "./log-output.ts";
import { invalid, messageOf } from "./status.ts";

export { LOG_FORMATS } from "./log-format.ts";

export interface LogOptions {
  /** "" is standard error. */
  readonly file: string;
  readonly info: boolean;
  readonly warning: boolean;
  readonly error: boolean;
  readonly verboseLevel: number;
  readonly format: LogFormat;
  /** Whether each request gets an entry, whatever levels are on. */
  readonly access?: boolean;
}

export const DEFAULT_LOG_OPTIONS: LogOptions = {
  file: "",
  info: true,
  warning: true,
  error: true,
  verboseLevel: 0,
  format: "default",
};

/** The file and the access log are chosen once, at the start. */
export type LogChanges = Partial<Omit<LogOptions, "file" | "access">>;

const STDERR = 2;

export class ServerLog implements AccessLog, Disposable {
  readonly access: AccessLog["access"];
  #settings: LogOptions;
  #file: number | undefined;
  #output: LogOutput;

  /** Throws a StatusError if the file cannot be opened. */
  constructor(settings: LogOptions) {
    this.#settings = settings;
    this.access = settings.access
      ? (fields, message = "request"): void => this.#write("info", message, fields)
      : undefined;
    this.#file = openDestination(settings.file);
    this.#output = this.#outputTo(this.#file ?? STDERR);
  }

  get settings(): LogOptions {
    return this.#settings;
  }

  update(changes: LogChanges): void {
    this.#settings = { ...this.#settings, ...changes, file: this.#settings.file };
  }

  error(message: string): void {
    if (this.#settings.error) this.#write("error", message);
  }

  warn(message: string): void {
    if (this.#settings.warning) this.#write("warning", message);
  }

  info(message: string): void {
    if (this.#settings.info) this.#write("info", message);
  }

  verbose(message: string): void {
    if (this.#settings.verboseLevel > 0) this.#write("verbose", message);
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
      formatEntry(
        this.#settings.format,
        "warning",
        `${count} log messages were lost, because the log's destination was full`,
      ),
    );
  }

  #write(level: Level, message: string, fields?: LogFields): void {
    this.#output.write(formatEntry(this.#settings.format, level, message, fields));
  }
}

/** A descriptor of the log's own, or undefined for standard error as it is. */
function openDestination(path: string): number | undefined {
  if (path === "") return reopenIfPipe(STDERR);
  const file = openForAppending(path);
  const pipe = reopenIfPipe(file);
  if (pipe !== undefined) closeSync(file);
  return pipe ?? file;
}

/**
 * A pipe whose reader has stalled would block the server's one thread. Linux can open it anew, and so make it
 * non-blocking for the log alone: the workers, which inherit it, expect it to block.
 */
function reopenIfPipe(descriptor: number): number | undefined {
  try {
    if (!fstatSync(descriptor).isFIFO()) return undefined;
    return openSync(`/proc/self/fd/${descriptor}`, constants.O_WRONLY | constants.O_NONBLOCK);
  } catch {
    return undefined;
  }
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
