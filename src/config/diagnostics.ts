import { StatusError } from "../base/status.ts";

/** Both count from 1. */
export interface Position {
  readonly line: number;
  readonly column: number;
}

export interface Diagnostic extends Position {
  readonly file: string;
  readonly message: string;
  readonly fix?: string;
}

export type ReportDiagnostic = (at: Position, message: string, fix?: string) => void;

const MAX_LINES = 20;

/** One problem a line, cut so that a hopeless file cannot make a huge answer. */
export function listProblems(lines: readonly string[]): string {
  const more = lines.length - MAX_LINES;
  return [...lines.slice(0, MAX_LINES), ...(more > 0 ? [`and ${more} more`] : [])].join("\n");
}

export function showDiagnostic({ file, line, column, message, fix }: Diagnostic): string {
  return `${file}:${line}:${column}: ${message}${fix ? `; ${fix}` : ""}`;
}

/** A config.pbtxt that cannot be read. */
export class ConfigError extends StatusError {
  override readonly name: string = "ConfigError";
  readonly diagnostics: readonly Diagnostic[];

  constructor(diagnostics: readonly Diagnostic[]) {
    super("INVALID_ARG", listProblems(diagnostics.map(showDiagnostic)));
    this.diagnostics = diagnostics;
  }
}
