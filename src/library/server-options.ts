import { fileURLToPath } from "node:url";
import type { ServerOptions as EmbeddedOptions } from "../api/control.ts";
import { invalid, quote } from "../base/status.ts";
import { SERVER_TOPICS, serverOptions } from "../cli/flags/table.ts";
import { readFlags } from "../cli/read.ts";
import { UsageError } from "../cli/usage-error.ts";
import type { ServerOptions } from "../server/options.ts";

const PROTOCOLS = ["http", "grpc", "metrics"] as const;
const OPTIONS = ["repository", "models", "ports", "host", "flags"];
const LOOPBACK = "127.0.0.1";

/** The options become flags, so that one reader checks both. Of a repeated flag, the user's counts. */
export function optionsOf(given: EmbeddedOptions): { options: ServerOptions; notices: string[] } {
  const { repository, models, ports = {}, host = LOOPBACK, flags = [] } = given ?? {};
  if (!repository) throw invalid("startServer needs { repository }: the folder that holds the models.");
  refuseUnknown("option", given, OPTIONS);
  refuseUnknown("port", ports, PROTOCOLS);
  // Each has its address, because a flag may turn on a protocol that `ports` did not.
  const endpoints = PROTOCOLS.flatMap((name) => [
    `--${name}-address=${host}`,
    ports[name] === undefined ? `--allow-${name}=false` : `--${name}-port=${ports[name]}`,
  ]);
  const argv = [
    `--model-repository=${repository instanceof URL ? fileURLToPath(repository) : repository}`,
    "--model-control-mode=explicit",
    "--log-info=false",
    ...endpoints,
    ...(models ?? []).map((name) => `--load-model=${name}`),
    ...flags,
  ];
  try {
    const read = readFlags(
      argv,
      SERVER_TOPICS.flatMap((topic) => topic.flags),
    );
    const options = serverOptions(read);
    const loadsAll = !models && options.controlMode === "explicit" && options.startupModels.length === 0;
    return { options: loadsAll ? { ...options, startupModels: ["*"] } : options, notices: read.notices };
  } catch (error) {
    throw error instanceof UsageError ? invalid(error.message) : error;
  }
}

function refuseUnknown(kind: string, given: object, known: readonly string[]): void {
  const unknown = Object.keys(given).find((name) => !known.includes(name));
  if (unknown) throw invalid(`startServer has no ${kind} ${quote(unknown)}. It takes ${known.join(", ")}.`);
}
