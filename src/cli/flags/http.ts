import { API_GROUPS } from "../../access/access.ts";
import { defaultOptions, type ServerOptions } from "../../server/options.ts";
import { ignored, works } from "../flag.ts";
import { forwardPattern } from "../forward-pattern.ts";
import type { Given } from "../given.ts";
import { restrictionRule, restrictionsOf } from "../restrictions.ts";
import { bool, bytes, integer, nonEmpty, optionalText, port } from "../values.ts";
import { ACCESS_FLAGS, httpTlsOptions } from "./access.ts";

const DEFAULTS = defaultOptions().http;

export const HTTP_FLAGS = {
  allow: works("allow-http", bool, true, "Serve HTTP."),
  console: works("allow-console", bool, true, "Serve the console at / on the HTTP port.", { ours: true }),
  address: works("http-address", nonEmpty("ADDRESS"), DEFAULTS.address, "Where HTTP listens."),
  port: works("http-port", port, DEFAULTS.port, "The HTTP port; 0 is any free one."),
  reusePort: works("reuse-http-port", bool, DEFAULTS.reusePort, "Share the port with other servers."),
  maxInputBytes: works(
    "http-max-input-size",
    bytes(1),
    DEFAULTS.maxInputBytes,
    "Limit on a body, as sent and as inflated.",
  ),
  forwardPattern: works(
    "http-header-forward-pattern",
    forwardPattern,
    DEFAULTS.forwardPattern,
    "Pass headers whose names match to the model, as parameters.",
  ),
  restricted: works(
    "http-restricted-api",
    restrictionRule("api", ""),
    undefined,
    `Require the header KEY: VALUE for a comma-separated list of: ${API_GROUPS.join(", ")}.`,
    { repeatable: true },
  ),
  loraSeparator: works(
    "lora-separator",
    optionalText("TEXT"),
    undefined,
    "On OpenAI's routes, MODEL + TEXT + ADAPTER names a LoRA adapter of a vllm model.",
    { ours: true },
  ),
  threadCount: ignored("http-thread-count", integer(), "One event loop serves all HTTP connections."),
};

export function httpOptions(given: Given): ServerOptions["http"] {
  const options = httpSettings(given);
  return given.get(HTTP_FLAGS.allow) ? options : undefined;
}

/** The ports of the clouds have them too, even if HTTP's own is off. */
export function httpSettings(given: Given): NonNullable<ServerOptions["http"]> {
  return {
    address: given.get(HTTP_FLAGS.address),
    port: given.get(HTTP_FLAGS.port),
    reusePort: given.get(HTTP_FLAGS.reusePort),
    maxInputBytes: given.get(HTTP_FLAGS.maxInputBytes),
    forwardPattern: given.get(HTTP_FLAGS.forwardPattern),
    loraSeparator: given.get(HTTP_FLAGS.loraSeparator),
    tls: httpTlsOptions(given),
    allowedOrigins: given.all(ACCESS_FLAGS.origins).flat(),
    restrictions: restrictionsOf(given.uses(HTTP_FLAGS.restricted)),
  };
}
