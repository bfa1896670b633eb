import type { Log } from "../log.ts";

/** Keeps each line as "level: message". */
export class MemoryLog implements Log {
  readonly lines: string[] = [];
  readonly error = (message: string): void => void this.lines.push(`error: ${message}`);
  readonly warn = (message: string): void => void this.lines.push(`warn: ${message}`);
  readonly info = (message: string): void => void this.lines.push(`info: ${message}`);
  readonly verbose = (message: string): void => void this.lines.push(`verbose: ${message}`);
}
