import { quote } from "../../base/status.ts";
import { topic, works } from "../flag.ts";
import { didYouMean } from "../suggest.ts";
import { UsageError } from "../usage-error.ts";
import { expected, presence, type ValueType } from "../values.ts";
import { type Help, parseSubcommand, type Subcommand, type Syntax } from "./syntax.ts";

/** What to prune. If it says nothing, that is what nothing is likely to need again. */
export interface Selection {
  readonly names: readonly string[];
  readonly all: boolean;
  readonly olderThanMs: number | undefined;
}

export interface CacheCommand {
  readonly action: "cache";
  /** Undefined for a list. */
  readonly selection: Selection | undefined;
  readonly isDryRun: boolean;
  readonly json: boolean;
}

const UNIT_SECS: Readonly<Record<string, number>> = { s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };

const age: ValueType<number> = {
  placeholder: "AGE",
  parse(text) {
    const [, count, unit = ""] = /^(\d+(?:\.\d+)?)([a-z])$/.exec(text) ?? [];
    const secs = UNIT_SECS[unit];
    if (secs === undefined) throw expected("a number with s, m (minutes), h, d or w, such as 30d", text);
    return Number(count) * secs * 1000;
  },
};

const OURS = { ours: true } as const;
const JSON_FLAG = works("json", presence, false, "Print JSON.", OURS);
const PRUNE_FLAGS = {
  olderThan: works(
    "older-than",
    age,
    undefined,
    "Remove what has not been used for so long, such as 30d.",
    OURS,
  ),
  all: works("all", presence, false, "Remove all that is not in use.", OURS),
  dryRun: works("dry-run", presence, false, "Say what would be removed, and remove nothing.", OURS),
};

const SYNTAX: Syntax = {
  usage: "despina cache [list | prune [NAME...]] [flags]",
  description: `Lists the hub's models and the Python environments that Despina keeps, or prunes them. With no NAME and no flag,
prune removes only superseded commits, unfinished downloads and installs, and outdated environments.
It leaves what a running server, pull or install uses.`,
  operands: ["[list|prune]", "[NAME...]"],
  topics: [topic("Flags", { json: JSON_FLAG }), topic("Flags of prune", PRUNE_FLAGS)],
};

export const CACHE: Subcommand<CacheCommand> = { syntax: SYNTAX, parse: parseCache };

function parseCache(argv: readonly string[]): CacheCommand | Help {
  return parseSubcommand(argv, SYNTAX, (given) => {
    const [verb = "list", ...names] = given.operands;
    if (verb !== "list" && verb !== "prune") {
      const hint = didYouMean(verb, ["list", "prune"], "despina cache ") || ` Usage: ${SYNTAX.usage}`;
      throw new UsageError(`unknown command ${quote(`cache ${verb}`)}.${hint}`);
    }
    if (verb === "list" && (names.length > 0 || Object.values(PRUNE_FLAGS).some((flag) => given.has(flag))))
      throw new UsageError("names, --older-than, --all and --dry-run are for despina cache prune.");
    const selection = {
      names,
      all: given.get(PRUNE_FLAGS.all),
      olderThanMs: given.get(PRUNE_FLAGS.olderThan),
    };
    if (selection.all && (names.length > 0 || selection.olderThanMs !== undefined))
      throw new UsageError(
        "--all removes everything, whatever its name or age. Give it alone, or leave it out.",
      );
    return {
      action: "cache" as const,
      selection: verb === "prune" ? selection : undefined,
      isDryRun: given.get(PRUNE_FLAGS.dryRun),
      json: given.get(JSON_FLAG),
    };
  });
}
