import type { SizeRange } from "../../tune/made-up.ts";
import type { TuneOptions } from "../../tune/options.ts";
import { type Flag, topic, works } from "../flag.ts";
import { BACKEND_FLAGS } from "../flags/backends.ts";
import { MODEL_FLAGS } from "../flags/models.ts";
import { UsageError } from "../usage-error.ts";
import { decimal, expected, integer, named, nonEmpty, presence, type ValueType } from "../values.ts";
import { type Help, parseSubcommand, type Subcommand, type Syntax } from "./syntax.ts";
import { tolerancesOf } from "./tolerances.ts";

export interface TuneCommand {
  readonly action: "tune";
  readonly options: TuneOptions;
  readonly report: string | undefined;
  readonly json: boolean;
}

const ours = { ours: true } as const;
const repeated = { ours: true, repeatable: true } as const;

const shape: ValueType<[string, SizeRange[]]> = {
  placeholder: "INPUT:DIMS",
  parse(text) {
    const [, name, dims] = /^(.+)[:=]\s*\[?([\d\s,x-]+)\]?\s*$/.exec(text) ?? [];
    const ranges = dims?.split(/[,x]/).map((dim): SizeRange => {
      const [, least, most = least] = /^\s*(\d+)\s*(?:-\s*(\d+)\s*)?$/.exec(dim) ?? [];
      return [Number(least), Number(most)];
    });
    if (name && ranges?.every(([least, most]) => least >= 1 && least <= most)) return [name.trim(), ranges];
    throw expected("a name and sizes, such as image:3,224,224 or input_ids:8-128", text);
  },
};

const FLAGS = {
  recording: works(
    "recording",
    nonEmpty("FILE"),
    undefined,
    "Recorded traffic to tune with. Otherwise inputs are made up.",
    ours,
  ),
  shape: works(
    "shape",
    shape,
    undefined,
    "The shape of a made-up input, without the batch dimension. A size may be a range, such as 8-128.",
    repeated,
  ),
  p99: works(
    "p99-ms",
    named("MS", decimal(0.001, 1e9)),
    undefined,
    "The p99 latency that a setting must meet.",
    ours,
  ),
  maxClients: works(
    "max-clients",
    integer(1, 4096),
    512,
    "The most requests that are under way at once.",
    ours,
  ),
  tolerance: works(
    "tolerance",
    nonEmpty("[OUTPUT=]TOLERANCE"),
    undefined,
    'How far answers may move, such as "mean cosine 0.98" or "top class 99%". With it, other engines and precisions are tried.',
    repeated,
  ),
  budget: works(
    "time-budget-secs",
    named("SECS", decimal(1, 86_400)),
    240,
    "The time for all but the first load and installs.",
    ours,
  ),
  report: works(
    "report",
    nonEmpty("FILE"),
    undefined,
    "Draw throughput against latency in this HTML file.",
    ours,
  ),
  write: works(
    "write",
    presence,
    false,
    "Save the winner as configs/tuned.pbtxt, for --model-config-name=tuned.",
    ours,
  ),
  json: works("json", presence, false, "Print the result and every trial as JSON.", ours),
};

/** Passed on to the servers of the trials. */
const SERVER_FLAGS = {
  configName: MODEL_FLAGS.configName,
  agentDirectory: MODEL_FLAGS.agentDirectory,
  backendDirectory: BACKEND_FLAGS.directory,
  backendConfig: BACKEND_FLAGS.config,
  installRequirements: BACKEND_FLAGS.installRequirements,
};

const SYNTAX: Syntax = {
  usage: "despina tune MODEL [flags]",
  description: `Finds the settings that give a model its best rate on this machine. MODEL is its folder in a repository.
The trials run on copies. Exits with 1 if no setting meets the p99 target.`,
  operands: ["MODEL"],
  topics: [topic("Flags", FLAGS), topic("As for your server", SERVER_FLAGS)],
};

export const TUNE: Subcommand<TuneCommand> = { syntax: SYNTAX, parse: parseTune };

function parseTune(argv: readonly string[]): TuneCommand | Help {
  return parseSubcommand(argv, SYNTAX, (given) => {
    if (given.has(FLAGS.recording) && given.has(FLAGS.shape))
      throw new UsageError("--shape is for made-up inputs, and a --recording has its own. Give one of them.");
    const passed = Object.values<Flag>(SERVER_FLAGS).flatMap((flag) => [flag, ...(flag.settings ?? [])]);
    const options = {
      path: given.operands[0] ?? "",
      recording: given.get(FLAGS.recording),
      shapes: new Map(given.all(FLAGS.shape)),
      p99Ms: given.get(FLAGS.p99),
      maxClients: given.get(FLAGS.maxClients),
      tolerances: given.has(FLAGS.tolerance) ? tolerancesOf(given.all(FLAGS.tolerance)) : undefined,
      budgetSecs: given.get(FLAGS.budget),
      write: given.get(FLAGS.write),
      configName: given.get(MODEL_FLAGS.configName),
      serverFlags: given
        .uses(...passed)
        .flatMap(({ label, value }) => (value === undefined ? [] : `${label}=${value}`)),
    };
    return { action: "tune" as const, options, report: given.get(FLAGS.report), json: given.get(FLAGS.json) };
  });
}
