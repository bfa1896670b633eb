import type { KeepaliveOptions } from "../../grpc/options.ts";
import { defaultOptions } from "../../server/options.ts";
import { works } from "../flag.ts";
import type { Given } from "../given.ts";
import { bool, integer, named, type ValueType } from "../values.ts";

const DEFAULTS = defaultOptions().grpc.keepalive;

const milliseconds = (min: number): ValueType<number> => named("MS", integer(min, 2 ** 31 - 1));

export const KEEPALIVE_FLAGS = {
  timeMs: works("grpc-keepalive-time", milliseconds(1), DEFAULTS.timeMs, "Time between the server's pings."),
  timeoutMs: works(
    "grpc-keepalive-timeout",
    milliseconds(0),
    DEFAULTS.timeoutMs,
    "Close a connection whose ping is unanswered for this long.",
  ),
  permitWithoutCalls: works(
    "grpc-keepalive-permit-without-calls",
    bool,
    DEFAULTS.permitWithoutCalls,
    "Allow pings while no call is open.",
  ),
  maxPingsWithoutData: works(
    "grpc-http2-max-pings-without-data",
    integer(0),
    DEFAULTS.maxPingsWithoutData,
    "Pings to send with no data in between; 0 is no limit.",
  ),
  minPingIntervalMs: works(
    "grpc-http2-min-recv-ping-interval-without-data",
    milliseconds(0),
    DEFAULTS.minPingIntervalMs,
    "A client's ping that comes sooner is a strike.",
  ),
  maxPingStrikes: works(
    "grpc-http2-max-ping-strikes",
    integer(0),
    DEFAULTS.maxPingStrikes,
    "More strikes close the connection; 0 is no limit.",
  ),
  maxConnectionAgeMs: works(
    "grpc-max-connection-age",
    milliseconds(0),
    DEFAULTS.maxConnectionAgeMs,
    "Tell an older connection to go away; 0 is never.",
  ),
  maxConnectionAgeGraceMs: works(
    "grpc-max-connection-age-grace",
    milliseconds(0),
    DEFAULTS.maxConnectionAgeGraceMs,
    "How long its calls may then go on; 0 is until they end.",
  ),
};

export function keepaliveOptions(given: Given): KeepaliveOptions {
  return {
    timeMs: given.get(KEEPALIVE_FLAGS.timeMs),
    timeoutMs: given.get(KEEPALIVE_FLAGS.timeoutMs),
    permitWithoutCalls: given.get(KEEPALIVE_FLAGS.permitWithoutCalls),
    maxPingsWithoutData: given.get(KEEPALIVE_FLAGS.maxPingsWithoutData),
    minPingIntervalMs: given.get(KEEPALIVE_FLAGS.minPingIntervalMs),
    maxPingStrikes: given.get(KEEPALIVE_FLAGS.maxPingStrikes),
    maxConnectionAgeMs: given.get(KEEPALIVE_FLAGS.maxConnectionAgeMs),
    maxConnectionAgeGraceMs: given.get(KEEPALIVE_FLAGS.maxConnectionAgeGraceMs),
  };
}
