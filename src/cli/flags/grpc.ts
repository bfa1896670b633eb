import { defaultOptions, type ServerOptions } from "../../server/options.ts";
import { ignored, works } from "../flag.ts";
import { forwardPattern } from "../forward-pattern.ts";
import type { Given } from "../given.ts";
import { restrictionRule, restrictionsOf } from "../restrictions.ts";
import { bool, bytes, choice, integer, nonEmpty, port } from "../values.ts";
import { keepaliveOptions } from "./grpc-keepalive.ts";
import { tlsOptions } from "./grpc-tls.ts";

const DEFAULTS = defaultOptions().grpc;
const RESTRICTED_PREFIX = "triton-grpc-protocol-";
const NO_POOL = "Despina keeps no pool of gRPC objects.";

export const GRPC_FLAGS = {
  allow: works("allow-grpc", bool, true, "Serve gRPC."),
  address: works("grpc-address", nonEmpty("ADDRESS"), DEFAULTS.address, "Where gRPC listens."),
  port: works("grpc-port", port, DEFAULTS.port, "The gRPC port; 0 is any free one."),
  reusePort: works("reuse-grpc-port", bool, DEFAULTS.reusePort, "Share the port with other servers."),
  maxMessageBytes: works(
    "grpc-max-input-size",
    bytes(1),
    DEFAULTS.maxMessageBytes,
    "Limit on a message, as sent and as inflated.",
    { ours: true },
  ),
  forwardPattern: works(
    "grpc-header-forward-pattern",
    forwardPattern,
    DEFAULTS.forwardPattern,
    "Pass metadata whose names match to the model, as parameters.",
  ),
  restricted: works(
    "grpc-restricted-protocol",
    restrictionRule("protocol", RESTRICTED_PREFIX),
    undefined,
    `As --http-restricted-api; the header is ${RESTRICTED_PREFIX}KEY.`,
    { repeatable: true },
  ),
  responseCompression: works(
    "grpc-infer-response-compression-level",
    choice("none", "low", "medium", "high"),
    DEFAULTS.responseCompression,
    "Compress inference responses.",
  ),
  threadCount: ignored(
    "grpc-infer-thread-count",
    integer(2, 128),
    "One event loop serves all gRPC connections.",
  ),
  allocationPool: ignored("grpc-infer-allocation-pool-size", integer(), NO_POOL),
  responsePool: ignored("grpc-max-response-pool-size", integer(1), NO_POOL),
};

export function grpcOptions(given: Given): ServerOptions["grpc"] {
  const restrictions = restrictionsOf(given.uses(GRPC_FLAGS.restricted));
  if (!given.get(GRPC_FLAGS.allow)) return undefined;
  return {
    address: given.get(GRPC_FLAGS.address),
    port: given.get(GRPC_FLAGS.port),
    reusePort: given.get(GRPC_FLAGS.reusePort),
    maxMessageBytes: given.get(GRPC_FLAGS.maxMessageBytes),
    forwardPattern: given.get(GRPC_FLAGS.forwardPattern),
    responseCompression: given.get(GRPC_FLAGS.responseCompression),
    tls: tlsOptions(given),
    keepalive: keepaliveOptions(given),
    restrictions,
  };
}
