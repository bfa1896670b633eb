import { KEY_VARIABLES } from "../../base/key-variables.ts";
import type { Tolerances } from "../../compare/tolerance.ts";
import { topic, works } from "../flag.ts";
import { UsageError } from "../usage-error.ts";
import { integer, named, nonEmpty, presence } from "../values.ts";
import { type Help, parseSubcommand, type Subcommand, type Syntax } from "./syntax.ts";
import { tolerancesOf } from "./tolerances.ts";

export interface DiffCommand {
  readonly action: "diff";
  readonly file: string;
  readonly url: string;
  readonly tolerances: Tolerances;
  readonly models: readonly string[];
  readonly version: number | undefined;
  readonly concurrency: number;
  readonly timeoutSecs: number;
  readonly keepSequenceIds: boolean;
  readonly json: boolean;
  readonly keyFile: string | undefined;
  /** Paths of PEM files. */
  readonly tls: Readonly<Record<"ca" | "cert" | "key", string | undefined>>;
}

const OURS = { ours: true } as const;
const REPEATABLE = { ours: true, repeatable: true } as const;
const FILE = nonEmpty("FILE");

const FLAGS = {
  tolerance: works(
    "tolerance",
    nonEmpty("[OUTPUT=]TOLERANCE"),
    undefined,
    'How far answers may move: "1e-5 + 1%", "cosine 0.99", "mean cosine 0.98", "top class", "any" or, if not given, "rounding".',
    REPEATABLE,
  ),
  model: works("model", nonEmpty("NAME"), undefined, "Replay only this model's requests.", REPEATABLE),
  version: works(
    "model-version",
    integer(0),
    undefined,
    "Send them to this version. It needs --model.",
    OURS,
  ),
  concurrency: works("concurrency", integer(1, 1024), 4, "Requests or sequences at a time.", OURS),
  timeoutSecs: works("timeout-secs", named("SECS", integer(1, 86_400)), 300, "For each request.", OURS),
  keepSequenceIds: works(
    "keep-sequence-ids",
    presence,
    false,
    "Use the recorded ids, which may break into the sequences of the server's other clients.",
    OURS,
  ),
  json: works("json", presence, false, "Print JSON.", OURS),
};

const CONNECTION = {
  keyFile: works(
    "api-key-file",
    FILE,
    undefined,
    `The key to send, in place of ${KEY_VARIABLES.inference}.`,
    OURS,
  ),
  ca: works("root-cert", FILE, undefined, "The authority to trust, in PEM.", OURS),
  cert: works("client-cert", FILE, undefined, "A client certificate, in PEM.", OURS),
  key: works("client-key", FILE, undefined, "Its private key, in PEM.", OURS),
};

const SYNTAX: Syntax = {
  usage: "despina diff FILE URL [flags]",
  description: `Replays a recording on a KServe v2 server, and compares the answers. Exits with 1 if they differ, or if it could not tell.
URL is host:port, or starts with http://, https://, grpc:// or grpcs://. Streams need the gRPC port, which replays everything.`,
  operands: ["FILE", "URL"],
  topics: [topic("Flags", FLAGS), topic("Connection", CONNECTION)],
};

export const DIFF: Subcommand<DiffCommand> = { syntax: SYNTAX, parse: parseDiff };

function parseDiff(argv: readonly string[]): DiffCommand | Help {
  return parseSubcommand(argv, SYNTAX, (given) => {
    const [file, url] = given.operands as [string, string];
    if (given.has(FLAGS.version) && !given.has(FLAGS.model))
      throw new UsageError("--model-version needs --model, since each model has versions of its own.");
    if (given.has(CONNECTION.cert) !== given.has(CONNECTION.key))
      throw new UsageError("--client-cert and --client-key go together. Give both.");
    return {
      action: "diff" as const,
      file,
      url,
      tolerances: tolerancesOf(given.all(FLAGS.tolerance)),
      models: given.all(FLAGS.model),
      version: given.get(FLAGS.version),
      concurrency: given.get(FLAGS.concurrency),
      timeoutSecs: given.get(FLAGS.timeoutSecs),
      keepSequenceIds: given.get(FLAGS.keepSequenceIds),
      json: given.get(FLAGS.json),
      keyFile: given.get(CONNECTION.keyFile),
      tls: { ca: given.get(CONNECTION.ca), cert: given.get(CONNECTION.cert), key: given.get(CONNECTION.key) },
    };
  });
}
