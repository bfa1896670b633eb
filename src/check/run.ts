import { counted } from "../base/counted.ts";
import type { Finding } from "../config/findings.ts";
import type { ModelCheckOptions } from "./model.ts";
import { checkAll } from "./repositories.ts";

export interface CheckOptions extends ModelCheckOptions {
  readonly directories: readonly string[];
  readonly json: boolean;
}

/** `despina check`. The status is 1 if there is an error. Throws if a directory cannot be read. */
export async function runCheck(options: CheckOptions): Promise<{ text: string; status: number }> {
  const models = await checkAll(options.directories, options);
  const findings = models.flatMap((model) => model.findings.inOrder());
  const errors = findings.filter(({ severity }) => severity === "error").length;
  const totals = { models: models.length, errors, warnings: findings.length - errors };
  const summary = `${counted(totals.errors, "error")} and ${counted(totals.warnings, "warning")} in ${counted(totals.models, "model")}`;
  const text = options.json
    ? JSON.stringify({ ...totals, problems: findings.map(asRecord) }, undefined, 2)
    : [...findings.flatMap(asLines), summary].map(printable).join("\n");
  return { text: `${text}\n`, status: errors > 0 ? 1 : 0 };
}

function asRecord({ model, file, line, column, severity, message, fix }: Finding): object {
  return { model, file, line, column, severity, message, fix: fix === undefined ? null : asSentence(fix) };
}

function asLines({ file, line, column, severity, message, fix }: Finding): string[] {
  return [
    `${file}:${line}:${column}: ${severity}: ${message}`,
    ...(fix ? [`  fix: ${asSentence(fix)}`] : []),
  ];
}

function asSentence(text: string): string {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}${/[.?]$/.test(text) ? "" : "."}`;
}

/** A name in a file must not start a line of its own, or steer the terminal. */
function printable(line: string): string {
  return line.replace(/\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`);
}
