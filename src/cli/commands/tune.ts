import { constants } from "node:fs";
import { access, open, writeFile } from "node:fs/promises";
import { constants as system } from "node:os";
import { dirname } from "node:path";
import { printable, printableJson } from "../../base/printable.ts";
import { messageOf, quote, StatusError } from "../../base/status.ts";
import { htmlReport, REPORT_START } from "../../tune/html-report.ts";
import { textReport } from "../../tune/text-report.ts";
import { tune } from "../../tune/tune.ts";
import { print } from "../print.ts";
import { TerminalReport } from "../terminal-report.ts";
import { UsageError } from "../usage-error.ts";
import type { TuneCommand } from "./tune-flags.ts";

const BAR_WIDTH = 30;

/** Runs `despina tune`, and returns the exit status. */
export async function runTune({ options, report, json }: TuneCommand): Promise<number> {
  if (report !== undefined) await checkReport(report);
  const interrupt = new AbortController();
  let status = 0;
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(signal, () => {
      status ||= 128 + system.signals[signal];
      interrupt.abort(new Error(`stopped by ${signal}`));
    });
  }
  process.stderr.on("error", () => {}); // A reader that has gone must not cost the result.
  try {
    const result = await withProgress(options.budgetSecs, (log) => tune(options, log, interrupt.signal));
    await print(json ? printableJson(result) : textReport(result).map(printable).join("\n"));
    if (report !== undefined) await writeFile(report, htmlReport(result)).catch(cannotWrite(report));
    return result.winner.meetsTarget ? 0 : 1;
  } catch (error) {
    // A model's error may quote a recorded request.
    if (error instanceof StatusError) error.message = error.message.split("\n").map(printable).join("\n");
    if (status === 0) throw error;
    new TerminalReport().info(`${messageOf(interrupt.signal.reason)}. Nothing was written.`);
    return status;
  }
}

/** Now, and not after minutes of work. */
async function checkReport(path: string): Promise<void> {
  await access(dirname(path), constants.W_OK).catch(cannotWrite(path));
  await using file = await open(path, "r+").catch((error) =>
    error.code === "ENOENT" ? undefined : cannotWrite(path)(error),
  );
  if (!file || (await file.stat()).size === 0) return;
  const { buffer } = await file.read(Buffer.alloc(REPORT_START.length));
  if (buffer.toString() !== REPORT_START)
    throw new UsageError(
      `--report would replace ${quote(path)}, which is no report of despina tune. Give another name.`,
    );
}

function cannotWrite(path: string): (error: unknown) => never {
  return (error) => {
    throw new UsageError(`--report cannot write ${quote(path)}: ${messageOf(error)}`);
  };
}

/** Each line has its time. On a terminal, a bar stays below the lines. */
async function withProgress<T>(budgetSecs: number, work: (log: TerminalReport) => Promise<T>): Promise<T> {
  const draw = (text: string): void => void (process.stderr.isTTY && process.stderr.write(`\r\x1b[K${text}`));
  const drawBar = (): void => {
    const secs = process.uptime();
    const done = "#".repeat(Math.min(BAR_WIDTH, (BAR_WIDTH * secs) / budgetSecs));
    draw(`[${done.padEnd(BAR_WIDTH, ".")}] ${Math.floor(secs)} of at most ${budgetSecs} s`);
  };
  class Progress extends TerminalReport {
    override info(message: string): void {
      super.info(`${String(Math.floor(process.uptime())).padStart(4)} s  ${message}`);
      drawBar();
    }
  }
  const timer = setInterval(drawBar, 1000);
  try {
    return await work(new Progress());
  } finally {
    clearInterval(timer);
    draw("");
  }
}
