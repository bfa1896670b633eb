import { defaultOptions, type ServerOptions } from "../../server/options.ts";
import { works } from "../flag.ts";
import type { Given } from "../given.ts";
import { anyText, bool, bytes, integer, raisedTo } from "../values.ts";

const DEFAULTS = defaultOptions();

export const SERVER_FLAGS = {
  id: works("id", anyText("NAME"), DEFAULTS.id, "The name in server metadata."),
  listenAfterLoad: works(
    "listen-after-load",
    bool,
    DEFAULTS.listenAfterLoad,
    "Open the HTTP and gRPC ports only once the first models have loaded, for a probe that only connects.",
    { ours: true },
  ),
  shutdownDelaySecs: works(
    "shutdown-delay-secs",
    integer(0),
    DEFAULTS.shutdownDelaySecs,
    "After a signal, report not ready but go on serving for this long, so that traffic moves away first.",
    { ours: true },
  ),
  exitTimeoutSecs: works(
    "exit-timeout-secs",
    raisedTo(0),
    DEFAULTS.exitTimeoutSecs,
    "How long shutdown waits for accepted work before it kills the workers.",
  ),
  maxQueuedBytes: works(
    "max-queued-bytes",
    bytes(1),
    DEFAULTS.maxQueuedBytes,
    "Limit on all requests and unread answers held at once. Unless given, it is at least twice the largest request allowed.",
    { ours: true },
  ),
  maxQueuedRequests: works(
    "max-queued-requests",
    integer(1),
    DEFAULTS.maxQueuedRequests,
    "Limit on the requests that wait for one model.",
    { ours: true },
  ),
  allowClientShm: works(
    "allow-client-shm",
    bool,
    DEFAULTS.allowClientShm,
    "Let clients pass tensors through system shared memory.",
  ),
};

type GeneralOptions = Pick<ServerOptions, keyof typeof SERVER_FLAGS>;

export function generalOptions(given: Given, largestRequestBytes: number): GeneralOptions {
  return {
    id: given.get(SERVER_FLAGS.id),
    listenAfterLoad: given.get(SERVER_FLAGS.listenAfterLoad),
    shutdownDelaySecs: given.get(SERVER_FLAGS.shutdownDelaySecs),
    exitTimeoutSecs: given.get(SERVER_FLAGS.exitTimeoutSecs),
    maxQueuedBytes: maxQueuedBytes(given, largestRequestBytes),
    maxQueuedRequests: given.get(SERVER_FLAGS.maxQueuedRequests),
    allowClientShm: given.get(SERVER_FLAGS.allowClientShm),
  };
}

function maxQueuedBytes(given: Given, largestRequestBytes: number): number {
  const limit = given.get(SERVER_FLAGS.maxQueuedBytes);
  if (!given.has(SERVER_FLAGS.maxQueuedBytes)) return Math.max(limit, 2 * largestRequestBytes);
  if (limit < largestRequestBytes) {
    given.note(
      `--max-queued-bytes=${limit} also limits a single request, ` +
        `which could otherwise have ${largestRequestBytes} bytes.`,
    );
  }
  return limit;
}
