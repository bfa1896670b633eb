import { quote } from "../../base/status.ts";
import type { Topic } from "../flag.ts";
import type { Given } from "../given.ts";
import { helpText } from "../help.ts";
import { readFlags } from "../read.ts";
import { UsageError } from "../usage-error.ts";

export interface Help {
  readonly action: "help";
  readonly text: string;
}

/** What a sub-command takes. */
export interface Syntax {
  readonly usage: string;
  readonly description: string;
  /** The names of the operands. A last one that ends in `...` may be repeated, and one in brackets left out. */
  readonly operands: readonly string[];
  readonly topics: readonly Topic[];
}

export interface Subcommand<Parsed> {
  readonly syntax: Syntax;
  /** Throws a `UsageError`. */
  parse(argv: readonly string[]): Parsed | Help;
}

/** Calls `build` unless help is asked for. Throws a `UsageError`. */
export function parseSubcommand<Parsed>(
  argv: readonly string[],
  { usage, description, operands, topics }: Syntax,
  build: (given: Given) => Parsed,
): Parsed | Help {
  if (argv.includes("--help") || argv.includes("-h")) {
    return { action: "help", text: helpText(`Usage: ${usage}\n\n${description}`, topics) };
  }
  const flags = topics.flatMap((topic) => topic.flags);
  const given = readFlags(argv, flags, true);
  const missing = operands.find((name, at) => !name.startsWith("[") && !given.operands[at]);
  if (missing) throw new UsageError(`${missing.replace("...", "")} is missing. Usage: ${usage}`);
  const extra = operands.at(-1)?.includes("...") ? undefined : given.operands[operands.length];
  if (extra !== undefined) throw new UsageError(`unexpected argument ${quote(extra)}. Usage: ${usage}`);
  return build(given);
}
