import type { Choices } from "../../hub/choices.ts";
import { isCloud } from "../../repository/cloud/table.ts";
import type { ServerOptions } from "../../server/options.ts";
import { topic, works } from "../flag.ts";
import { MODEL_FLAGS } from "../flags/models.ts";
import { SERVER_TOPICS, serverOptions } from "../flags/table.ts";
import type { Given } from "../given.ts";
import { UsageError } from "../usage-error.ts";
import { presence } from "../values.ts";
import { CHOICE_FLAGS, choicesOf } from "./pull-flags.ts";
import { type Help, parseSubcommand, type Subcommand, type Syntax } from "./syntax.ts";

export interface ServeCommand {
  readonly action: "serve target";
  readonly target: string;
  readonly watch: boolean;
  readonly choices: Choices;
  /** Without the target. */
  readonly options: ServerOptions;
  readonly notices: string[];
}

const WATCH = works(
  "watch",
  presence,
  false,
  "Reload a model when its files are saved. If that fails, the old one goes on serving.",
  { ours: true },
);

/** Polling sees what file events miss: saves by rename, and folders shared with a container or a network. */
const WATCH_POLL_SECS = 0.25;

/** They go first, so that the user's own win. Metrics follow HTTP. */
const LOOPBACK = ["--http-address=127.0.0.1", "--grpc-address=127.0.0.1"];

const SYNTAX: Syntax = {
  usage: "despina serve TARGET [flags]",
  description: `TARGET is a repository, one model's folder, a lone file such as a .gguf, .onnx, .joblib, .py or .ts,
hf:OWNER/NAME[:QUANT][@REVISION], or a folder in the hub's or MLflow's layout. Every flag of the server applies,
but the addresses are 127.0.0.1 unless given.`,
  operands: ["TARGET"],
  topics: [topic("Target", { watch: WATCH, ...CHOICE_FLAGS }), ...SERVER_TOPICS],
};

export const SERVE: Subcommand<ServeCommand> = { syntax: SYNTAX, parse: parseServe };

function parseServe(argv: readonly string[]): ServeCommand | Help {
  return parseSubcommand([...LOOPBACK, ...argv], SYNTAX, (given) => {
    const watch = given.get(WATCH);
    const options = { ...serverOptions(given), installEnvironments: true, ...(watch && watching(given)) };
    const [target = ""] = given.operands;
    const choices = choicesOf(given);
    return { action: "serve target" as const, target, watch, choices, options, notices: given.notices };
  });
}

function watching(given: Given): Pick<ServerOptions, "controlMode" | "pollSecs" | "exitOnError"> {
  if (given.has(MODEL_FLAGS.controlMode)) {
    throw new UsageError("--watch decides when models load, as --model-control-mode does. Give one of them.");
  }
  // A model that is broken at the start can be mended like any other.
  const exitOnError = given.all(MODEL_FLAGS.exitOnError).at(-1) ?? false;
  // Each look at a bucket is paid for.
  const pollSecs = given.operands.some(isCloud) ? MODEL_FLAGS.pollSecs.default : WATCH_POLL_SECS;
  return { controlMode: "poll", pollSecs, exitOnError };
}
