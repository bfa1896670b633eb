import { resolve } from "node:path";
import { Scope } from "../../base/scope.ts";
import { shellQuoted } from "../../base/shell-quoted.ts";
import { quote } from "../../base/status.ts";
import { stepModels } from "../../config/tensor-specs.ts";
import type { ServerOptions } from "../../server/options.ts";
import type { Server } from "../../server/server.ts";
import { Reaper } from "../../worker/reaper.ts";
import { print } from "../print.ts";
import { runServer } from "../run.ts";
import { TerminalReport } from "../terminal-report.ts";
import { UsageError } from "../usage-error.ts";
import { curlLine } from "./curl.ts";
import type { ServeCommand } from "./serve-flags.ts";
import { findTarget, type ServeTarget } from "./target.ts";

/** Runs `despina serve`, and returns the exit status. */
export async function serveTarget(command: ServeCommand): Promise<number> {
  const target = await findTarget(command.target);
  checkFlags(command, target);
  await using owned = new Scope();
  let { options } = command;
  let name: string | undefined;
  if (target.kind === "hub") {
    const report = new TerminalReport();
    const { writePipeline } = await import("../../hub/pipeline.ts");
    const scratch = await owned.use(new Reaper(report)).scratchFolder();
    const choices = { ...command.choices, weights: "link" as const };
    name = owned.use(await writePipeline(command.target, scratch.path, choices, report)).name;
    options = withRepository(options, scratch.path);
  } else if (target.kind === "repository") {
    options = withRepository(options, command.target);
  } else {
    name = command.choices.name ?? target.name;
    options = { ...options, loneModel: { ...target, name } };
  }
  if (name !== undefined && options.controlMode === "explicit" && options.startupModels.length === 0) {
    options = { ...options, startupModels: [name] };
  }
  const notices = [
    ...command.notices,
    ...(command.watch ? [`watching ${quote(command.target)} for changes`] : []),
  ];
  return await runServer(options, notices, (server) => printSample(server, options, name));
}

function checkFlags({ target: text, watch, choices }: ServeCommand, { kind }: ServeTarget): void {
  if (kind === "hub" && watch) {
    throw new UsageError(
      "a hub model has no files to edit, so --watch has nothing to follow. " +
        `Run despina pull ${shellQuoted(text)} models, and then despina serve models --watch.`,
    );
  }
  if (kind !== "hub" && (choices.task || choices.format || choices.onnxFile || choices.trustsCode)) {
    throw new UsageError(
      `--task, --weights, --onnx-file and --trust-remote-code are for hub models, and ${quote(text)} is none.`,
    );
  }
  if (kind !== "hub" && kind !== "file" && choices.name) {
    throw new UsageError("--name is for a lone file or a hub model. Others take the names of their folders.");
  }
}

function withRepository(options: ServerOptions, path: string): ServerOptions {
  const others = options.repositories.filter((other) => resolve(other) !== resolve(path));
  return { ...options, repositories: [path, ...others] };
}

/** For the model of that name, or else for the first one that is no step of another. */
async function printSample(server: Server, options: ServerOptions, name: string | undefined): Promise<void> {
  const address = server.addresses.get("HTTP");
  const models = server.service.servingModels();
  const steps = new Set(models.flatMap(({ config }) => stepModels(config)));
  const model = models.find((each) => (name === undefined ? !steps.has(each.name) : each.name === name));
  if (!address || !model) return;
  if (model.inputs.size === 0 && options.loneModel?.kind === "file") {
    return void (await print(
      `\nThe model declares no inputs. List them in a config.pbtxt beside it, or in its code.`,
    ));
  }
  const line = curlLine(model, address, options);
  const input = line.endsWith("=@FILE") ? "a file of your own" : "made-up input";
  await print(`\nTry it, with ${input}:\n  ${line}`);
}
