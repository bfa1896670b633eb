import type { ServerOptions } from "../server/options.ts";
import { topic, works } from "./flag.ts";
import { SERVER_TOPICS, serverOptions } from "./flags/table.ts";
import { helpText } from "./help.ts";
import { readFlags } from "./read.ts";
import { presence } from "./values.ts";

export { UsageError } from "./usage-error.ts";

export type Command =
  | { action: "help"; text: string }
  | { action: "version" }
  | { action: "serve"; options: ServerOptions; notices: string[] };

const SYNOPSIS = `Usage: despina --model-repository=DIR [flags]

Serves a Triton model repository over HTTP and gRPC. Write a flag as --name=value or --name value.
A BOOL is true, false, on, off, 1 or 0; without a value, it is true.`;

const COMMAND = {
  help: works("help", presence, false, "Print the flags and exit; also -h."),
  version: works("version", presence, false, "Print the version and exit.", { ours: true }),
};

export const TOPICS = [...SERVER_TOPICS, topic("About", COMMAND)];

/** `argv` is without the program's name. Throws a `UsageError`. Each notice is one line for the log. */
export function parseCommandLine(argv: readonly string[]): Command {
  const help = (): Command => ({ action: "help", text: helpText(SYNOPSIS, TOPICS) });
  // Whoever adds --help to a line that does not parse still wants the help.
  if (argv.includes("--help") || argv.includes("-h")) return help();
  const flags = TOPICS.flatMap((each) => each.flags);
  const given = readFlags(argv, flags);
  if (given.has(COMMAND.help)) return help();
  if (given.has(COMMAND.version)) return { action: "version" };
  const options = serverOptions(given);
  return { action: "serve", options, notices: given.notices };
}
