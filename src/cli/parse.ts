import { existsSync } from "node:fs";
import { shellQuoted } from "../base/shell-quoted.ts";
import { quote } from "../base/status.ts";
import type { ServerOptions } from "../server/options.ts";
import { CACHE, type CacheCommand } from "./commands/cache-flags.ts";
import { CHECK, type CheckCommand } from "./commands/check-flags.ts";
import { DIFF, type DiffCommand } from "./commands/diff-flags.ts";
import { PULL, type PullCommand } from "./commands/pull-flags.ts";
import { RECORD, type RecordCommand } from "./commands/record-flags.ts";
import { SERVE, type ServeCommand } from "./commands/serve-flags.ts";
import type { Help, Subcommand } from "./commands/syntax.ts";
import { TUNE, type TuneCommand } from "./commands/tune-flags.ts";
import { topic, works } from "./flag.ts";
import { vertexAiDefaults } from "./flags/cloud.ts";
import { SERVER_TOPICS, serverOptions } from "./flags/table.ts";
import { helpText } from "./help.ts";
import { readFlags } from "./read.ts";
import { didYouMean } from "./suggest.ts";
import { UsageError } from "./usage-error.ts";
import { presence } from "./values.ts";

export { UsageError };

export type CliCommand =
  | Help
  | { action: "version" }
  | { action: "serve"; options: ServerOptions; notices: string[] }
  | ServeCommand
  | PullCommand
  | CheckCommand
  | DiffCommand
  | TuneCommand
  | RecordCommand
  | CacheCommand;

const SYNOPSIS = `Usage: despina serve TARGET [flags]            Serve a repository, a model or hf:OWNER/NAME on loopback.
       despina pull hf:OWNER/NAME DIR          Write a hub model as a repository.
       despina check DIR                       Find the mistakes in a repository.
       despina record FILE [flags]             Record the traffic of any KServe server, as a proxy.
       despina diff FILE URL                   Replay a recording on a server, and compare the answers.
       despina tune MODEL                      Find the settings that give a model its best rate.
       despina cache [prune]                   List or prune downloads and environments.
       despina --model-repository=DIR [flags]  Serve a repository on every address, as Triton does.

Each command has a --help of its own. Write a flag as --name=value or --name value.
A BOOL is true, false, on, off, 1 or 0; without a value, it is true.`;

export const SUBCOMMANDS = new Map<string, Subcommand<CliCommand>>([
  ["serve", SERVE],
  ["pull", PULL],
  ["check", CHECK],
  ["record", RECORD],
  ["diff", DIFF],
  ["tune", TUNE],
  ["cache", CACHE],
]);

const COMMAND = {
  help: works("help", presence, false, "Print the flags and exit; also -h."),
  version: works("version", presence, false, "Print the version and exit.", { ours: true }),
};

export const TOPICS = [...SERVER_TOPICS, topic("About", COMMAND)];

/** `argv` is without the program's name. Throws a `UsageError`. Each notice is one line for the log. */
export function parseCommandLine(argv: readonly string[]): CliCommand {
  const [first = "-", ...rest] = argv;
  const subcommand = SUBCOMMANDS.get(first);
  if (subcommand) return subcommand.parse(rest);
  const explained = first === "help" && SUBCOMMANDS.get(rest[0] ?? "");
  if (explained) return explained.parse(["--help"]);

  const help = (): CliCommand => ({ action: "help", text: helpText(SYNOPSIS, TOPICS) });
  // Whoever adds --help to a line that does not parse still wants the help.
  if (first === "help" || argv.includes("--help") || argv.includes("-h")) return help();
  if (!first.startsWith("-")) throw unknownCommand(first);
  const flags = TOPICS.flatMap((each) => each.flags);
  const typed = readFlags(argv, flags);
  if (typed.has(COMMAND.help)) return help();
  if (typed.has(COMMAND.version)) return { action: "version" };
  const implied = vertexAiDefaults(typed);
  const given = readFlags([...implied, ...argv], flags);
  const options = serverOptions(given);
  if (options.repositories.length === 0) {
    throw new UsageError(
      "--model-repository must be specified. Give the folder that holds your models, " +
        "run despina serve TARGET, or see --help.",
    );
  }
  return { action: "serve", options, notices: [...typed.notices, ...given.notices] };
}

function unknownCommand(word: string): UsageError {
  const commands = [...SUBCOMMANDS.keys()];
  const isTarget = /[.:/]/.test(word) || existsSync(word);
  const hint = isTarget
    ? ` To serve it, run despina serve ${shellQuoted(word)}`
    : didYouMean(word, [...commands, "--version"], "despina ") || ` The commands are ${commands.join(", ")}.`;
  return new UsageError(`unknown command ${quote(word)}.${hint}`);
}
