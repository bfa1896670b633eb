import { messageOf } from "../base/status.ts";
import type { Diagnostic } from "./diagnostics.ts";
import { keyPath } from "./paths.ts";
import { InvalidConfigError, type Problem } from "./problems.ts";
import { type ParsedConfig, positionOf } from "./read.ts";

/** An error stops the model from loading. A warning does not, or not for certain. */
export type Severity = "error" | "warning";

export interface Finding extends Diagnostic {
  readonly model: string;
  readonly severity: Severity;
}

/** What is wrong with one model, each at its place in the configuration. */
export class Findings {
  readonly #model: string;
  readonly #file: string;
  readonly #parsed: ParsedConfig;
  /** By content, because the versions of a model repeat one another. */
  readonly #found = new Map<string, Finding>();

  /** `file` is the model's folder if it has no configuration. */
  constructor(model: string, file: string, parsed: ParsedConfig) {
    this.#model = model;
    this.#file = file;
    this.#parsed = parsed;
    for (const diagnostic of parsed.diagnostics) this.#keep({ ...diagnostic, model, severity: "error" });
  }

  get hasErrors(): boolean {
    return this.inOrder().some(({ severity }) => severity === "error");
  }

  wrote(path: string): boolean {
    return this.#parsed.positions.has(path);
  }

  inOrder(): Finding[] {
    return [...this.#found.values()].sort((a, b) => a.line - b.line || a.column - b.column);
  }

  add(problems: Iterable<Problem>, severity: Severity = "error"): void {
    for (const { path, message } of problems) {
      if (this.#parsed.unread.has(path)) continue; // It has been reported as unreadable.
      const at = positionOf(this.#parsed, path);
      this.#keep({ file: this.#file, ...at, ...withFix(message), model: this.#model, severity });
    }
  }

  error(path: string, message: string): void {
    this.add([{ path, message }]);
  }

  warn(path: string, message: string): void {
    this.add([{ path, message }], "warning");
  }

  /** Runs a step of a real load. What it throws is found at the parameter that it names, or else at `path`. */
  async attempt<T>(path: string, step: () => T | Promise<T>): Promise<T | undefined> {
    try {
      return await step();
    } catch (error) {
      const message = messageOf(error);
      const key = Object.keys(this.#parsed.config.parameters).find((each) => message.includes(`'${each}'`));
      if (error instanceof InvalidConfigError) this.add(error.problems);
      else this.error(key === undefined ? path : keyPath("parameters", key), message);
      return undefined;
    }
  }

  #keep(finding: Finding): void {
    this.#found.set(`${finding.line}:${finding.column}:${finding.message}`, finding);
  }
}

/** The server's errors give the cause, then any facts that bear on it, then the remedy. */
function withFix(text: string): { message: string; fix?: string } {
  const [, message, fix] = /^(.*?)\. (?!The |It has )([A-Z].*)$/s.exec(text) ?? [];
  return message && fix ? { message, fix } : { message: text.replace(/\.$/, "") };
}
