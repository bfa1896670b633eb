import { StatusError } from "../../base/status.ts";
import type { ListenOptions } from "../../network/frontend.ts";
import type { RecordOptions } from "../../recording/options.ts";
import { type Protocol, parseAddress } from "../../remote/address.ts";
import { topic, works } from "../flag.ts";
import { SAMPLING_FLAGS, samplingOptions } from "../flags/record.ts";
import type { Given } from "../given.ts";
import { UsageError } from "../usage-error.ts";
import { integer, nonEmpty, port, type ValueType } from "../values.ts";
import { parseSubcommand, type Subcommand, type Syntax } from "./syntax.ts";

export interface RecordCommand {
  readonly action: "record";
  readonly options: RecordOptions;
  readonly routes: readonly {
    readonly protocol: Protocol;
    readonly place: ListenOptions;
    readonly url: URL;
  }[];
  readonly tlsFiles: Readonly<Record<"ca" | "cert" | "key", string | undefined>>;
  readonly exitTimeoutSecs: number;
  readonly notices: string[];
}

const upstream: ValueType<URL> = {
  placeholder: "URL",
  parse(text) {
    try {
      const { authority, pathPrefix, tls } = parseAddress(text);
      if (pathPrefix)
        throw new UsageError("give the server without a path. Clients' paths are passed on as they are.");
      return new URL(`${tls ? "https" : "http"}://${authority}`);
    } catch (thrown) {
      throw thrown instanceof StatusError ? new UsageError(thrown.message) : thrown;
    }
  },
};

const OURS = { ours: true } as const;
const file = nonEmpty("FILE");

function flagsOf(protocol: Protocol, example: string, defaultPort: number) {
  const name = protocol.toLowerCase();
  return {
    upstream: works(
      `${name}-upstream`,
      upstream,
      undefined,
      `The server's ${protocol} port, such as ${example}.`,
      OURS,
    ),
    port: works(
      `${name}-port`,
      port,
      defaultPort,
      `The port for clients of ${protocol}; 0 is any free one.`,
      OURS,
    ),
    address: works(`${name}-address`, nonEmpty("ADDRESS"), "127.0.0.1", "The address of that port.", OURS),
  };
}

const PROTOCOL_FLAGS = {
  HTTP: flagsOf("HTTP", "triton:8000 or https://triton", 9000),
  gRPC: flagsOf("gRPC", "triton:8001 or grpcs://triton", 9001),
};

export const UPSTREAM_TLS_FLAGS = {
  ca: "upstream-root-cert",
  cert: "upstream-client-cert",
  key: "upstream-client-key",
} as const;
const TLS_FLAGS = {
  ca: works(
    UPSTREAM_TLS_FLAGS.ca,
    file,
    undefined,
    "Trust this authority, in PEM, for the server's certificate.",
    OURS,
  ),
  cert: works(UPSTREAM_TLS_FLAGS.cert, file, undefined, "Show the server this certificate, in PEM.", OURS),
  key: works(UPSTREAM_TLS_FLAGS.key, file, undefined, "That certificate's private key, in PEM.", OURS),
};

const EXIT_TIMEOUT = works(
  "exit-timeout-secs",
  integer(0),
  30,
  "How long a stop waits for requests under way.",
  OURS,
);

const SYNTAX: Syntax = {
  usage: "despina record FILE [--http-upstream=URL] [--grpc-upstream=URL] [flags]",
  description: `Stands in front of a KServe v2 server, such as Triton, passes everything on, and records a sample of the
requests with their answers to a new FILE. Stop it with Ctrl-C.`,
  operands: ["FILE"],
  topics: [
    topic("HTTP", PROTOCOL_FLAGS.HTTP),
    topic("gRPC", PROTOCOL_FLAGS.gRPC),
    topic("TLS", TLS_FLAGS),
    topic("Recording", { ...SAMPLING_FLAGS, exitTimeout: EXIT_TIMEOUT }),
  ],
};

export const RECORD: Subcommand<RecordCommand> = {
  syntax: SYNTAX,
  parse: (argv) => parseSubcommand(argv, SYNTAX, commandOf),
};

function commandOf(given: Given): RecordCommand {
  const routes = (["HTTP", "gRPC"] as const).flatMap((protocol) => {
    const flags = PROTOCOL_FLAGS[protocol];
    const url = given.get(flags.upstream);
    if (!url) given.noteUnused([flags.port, flags.address], `without --${flags.upstream.name}`);
    const place = { address: given.get(flags.address), port: given.get(flags.port), reusePort: false };
    return url ? [{ protocol, place, url }] : [];
  });
  if (routes.length === 0) {
    throw new UsageError(
      "name the server with --http-upstream=HOST:8000, --grpc-upstream=HOST:8001 or both.",
    );
  }
  if (given.has(TLS_FLAGS.cert) !== given.has(TLS_FLAGS.key)) {
    throw new UsageError("--upstream-client-cert and --upstream-client-key go together.");
  }
  if (
    given.uses(...Object.values(TLS_FLAGS)).length > 0 &&
    routes.every(({ url }) => url.protocol === "http:")
  ) {
    throw new UsageError(
      "a certificate is given, but no upstream has TLS. Write it with https:// or grpcs://.",
    );
  }
  return {
    action: "record",
    options: samplingOptions(given, given.operands[0] as string),
    routes,
    tlsFiles: { ca: given.get(TLS_FLAGS.ca), cert: given.get(TLS_FLAGS.cert), key: given.get(TLS_FLAGS.key) },
    exitTimeoutSecs: given.get(EXIT_TIMEOUT),
    notices: given.notices,
  };
}
