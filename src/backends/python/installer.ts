import { join } from "node:path";
import { withDeadline } from "../../base/abort.ts";
import { US_PER_SECOND } from "../../base/clock.ts";
import { claim } from "../../base/file-lock.ts";
import { invalid } from "../../base/status.ts";
import type { Command } from "../../worker/process-group.ts";
import { type Outcome, runTool, type ToolParts } from "../tool.ts";
import { PYTHON_FOLDER } from "./code.ts";
import { didNotStart, PYTHON_ON_PATH } from "./launch.ts";

/** The file that a finished environment has. python/install_requirements.py writes it. */
export const MARK = "despina-complete";

/** The load of one model. */
export interface Load {
  readonly label: string;
  readonly workers: ToolParts;
  readonly abort: AbortSignal;
}

/** Until it is disposed, no prune removes it. */
export interface ClaimedEnvironment extends AsyncDisposable {
  readonly root: string;
}

export interface Installer {
  readonly subject: string;
  /** A file of python/. */
  readonly script: string;
  readonly args: readonly string[];
  readonly limitMinutes: number;
  readonly python?: Command | undefined;
}

/** A prune may remove an environment between its being found and its being claimed. */
const MAX_ATTEMPTS = 3;

export function pythonOnPath(): Command {
  return { program: PYTHON_ON_PATH, args: [], env: process.env };
}

/** Undefined if the installer names no environment. It rejects only when no process of the installer is left. */
export async function runInstaller(
  load: Load,
  { subject, script, args, limitMinutes, python = pythonOnPath() }: Installer,
): Promise<ClaimedEnvironment | undefined> {
  const failed = (why: string): Error => invalid(`${load.label} could not install ${subject}: ${why}`);
  const late = (): Error =>
    failed(`it did not finish within ${limitMinutes} minutes. Check that the package index answers.`);
  const limitUs = limitMinutes * 60 * US_PER_SECOND;
  const isolated = { ...python, args: [...python.args, "-E", "-s"] };
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const { text, failure } = await withDeadline(load.workers.clock, limitUs, late, load.abort, (abort) =>
      runScript(isolated, script, args, { ...load, abort }),
    );
    if (failure) throw failed(text || `the installer ${failure}`);
    if (!text) return undefined;
    const held = await claim(join(text, MARK), { abort: load.abort });
    if (held) return { ...held, root: text };
  }
  throw failed("it keeps being removed. Stop whatever prunes the cache.");
}

/** Runs a file of python/, and logs the lines that it reports. */
export function runScript(
  python: Command,
  script: string,
  args: readonly string[],
  { label, workers, abort }: Load,
): Promise<Outcome> {
  const all = [...python.args, "-B", "-X", "utf8", join(PYTHON_FOLDER, script), ...args];
  const log = (lines: string): void => {
    for (const line of lines.split("\n")) if (line) workers.log.info(`${label}: ${line}`);
  };
  return runTool({ ...python, args: all }, workers, abort, log).catch((error: unknown) => {
    abort.throwIfAborted();
    throw didNotStart(label, python.program, error);
  });
}
