import { topic, works } from "../flag.ts";
import { BACKEND_FLAGS } from "../flags/backends.ts";
import { MODEL_FLAGS } from "../flags/models.ts";
import { presence } from "../values.ts";
import { type Help, parseSubcommand, type Subcommand, type Syntax } from "./syntax.ts";

export interface CheckCommand {
  readonly action: "check";
  readonly directories: string[];
  readonly json: boolean;
  readonly backendDirectory: string | undefined;
  readonly agentDirectory: string | undefined;
  readonly configName: string | undefined;
}

const FLAGS = {
  json: works("json", presence, false, "Print the problems as JSON.", { ours: true }),
  backendDirectory: BACKEND_FLAGS.directory,
  agentDirectory: MODEL_FLAGS.agentDirectory,
  configName: MODEL_FLAGS.configName,
};

const SYNTAX: Syntax = {
  usage: "despina check DIR... [flags]",
  description:
    "Reports every mistake in a repository or a model's folder, and runs no model. Exits with 1 if it finds one.",
  operands: ["DIR..."],
  topics: [topic("Flags", FLAGS)],
};

export const CHECK: Subcommand<CheckCommand> = { syntax: SYNTAX, parse: parseCheck };

function parseCheck(argv: readonly string[]): CheckCommand | Help {
  return parseSubcommand(argv, SYNTAX, (given) => ({
    action: "check" as const,
    directories: [...given.operands],
    json: given.get(FLAGS.json),
    backendDirectory: given.get(FLAGS.backendDirectory),
    agentDirectory: given.get(FLAGS.agentDirectory),
    configName: given.get(FLAGS.configName),
  }));
}
