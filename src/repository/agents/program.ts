import { access, constants } from "node:fs/promises";
import { resolve } from "node:path";
import type { Readable } from "node:stream";
import { isFile } from "../../backends/model-file.ts";
import { runTool } from "../../backends/tool.ts";
import { invalid, messageOf, quote } from "../../base/status.ts";
import type { Agent } from "../../config/agents.ts";
import type { WorkerParts } from "../../worker/worker.ts";

const PARAMETERS_VARIABLE = "DESPINA_AGENT_PARAMETERS";
const KEPT_STDERR_CHARACTERS = 4000;

/** The path of an agent's program. Throws if there is none that could run. */
export async function findProgram(name: string, agentDirectory: string | undefined): Promise<string> {
  if (agentDirectory === undefined) {
    throw invalid(
      `unable to find repo agent ${quote(name)}. Only 'checksum' is built in: for another, give ` +
        `--repoagent-directory=DIR, with its program at ${quote(`DIR/${name}/agent`)}.`,
    );
  }
  const program = resolve(agentDirectory, name, "agent");
  if (!(await isFile(program))) {
    throw invalid(
      `unable to find 'agent' for repo agent ${quote(name)}, searched: ${agentDirectory}. ` +
        `Put a program at ${quote(program)}; Triton's shared libraries cannot be loaded.`,
    );
  }
  await access(program, constants.X_OK).catch(() => {
    throw invalid(`${quote(program)} of repo agent ${quote(name)} is not executable. Run chmod +x on it.`);
  });
  return program;
}

/** Runs the program on a folder that it may change. An abort kills it and all that it has started. */
export async function runProgram(
  program: string,
  { name, parameters }: Agent,
  directory: string,
  parts: WorkerParts,
  abort: AbortSignal,
): Promise<void> {
  let stderr = "";
  const readStderr = (stream: Readable): void =>
    void stream.setEncoding("utf8").on("data", (more: string) => {
      stderr = (stderr + more).slice(-KEPT_STDERR_CHARACTERS);
    });
  const env = { ...process.env, [PARAMETERS_VARIABLE]: JSON.stringify(parameters) };
  const failure = await runTool({ program, args: [directory], env, readStderr }, parts, abort).then(
    (outcome) => outcome.failure && `${outcome.failure}.`,
    (error: unknown) =>
      abort.aborted
        ? `was killed: ${messageOf(error)}`
        : `could not start: ${messageOf(error)}. Check the #! line of ${quote(program)}.`,
  );
  const said = stderr.trim();
  if (failure) throw invalid(`repo agent ${quote(name)} ${failure}${said && ` It said:\n${said}`}`);
  if (said) parts.log.verbose(`repo agent ${quote(name)}: ${said}`);
}
