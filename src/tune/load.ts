/** The load generator. It shares the cores with the server, so it encodes nothing and reads no answer. */
import { type ClientHttp2Stream, constants, type IncomingHttpHeaders } from "node:http2";
import { unescape as unescapeUrl } from "node:querystring";
import { onAbort } from "../base/abort.ts";
import { Deferred } from "../base/deferred.ts";
import type { Channel } from "../remote/channel.ts";
import type { Run } from "./bench.ts";

export interface Load {
  /** Whole gRPC messages, with their prefixes. */
  readonly frames: readonly Buffer[];
  readonly first: number;
  readonly clients: number;
  readonly secs: number;
}

/** A slow model gets up to this many times as long, to answer so many. */
const FEW = { requests: 12, stretch: 3 };

/**
 * Each client sends its next request when it has the answer to the last. Its first meets an idle server, so that
 * latency is not counted. The rate is all answers over the time until the last has come. That cuts through no batch,
 * and unlike one derived from latencies it cannot pass what the server can do, however unevenly it serves its clients.
 */
export async function generateLoad(channel: Channel, load: Load, abort: AbortSignal): Promise<Run> {
  const { frames, clients, secs } = load;
  abort.throwIfAborted();
  const done = new Deferred();
  const latenciesMs: number[] = [];
  const streams: (ClientHttp2Stream | undefined)[] = [];
  const startMs = performance.now();
  let next = load.first;
  let warming = clients;
  let running = clients;
  let failure: string | undefined;

  function isOver(nowMs: number): boolean {
    const limitMs = 1000 * secs * (latenciesMs.length < FEW.requests ? FEW.stretch : 1);
    return warming === 0 && nowMs - startMs >= limitMs;
  }

  function send(client: number, sentMs: number, counts: boolean): void {
    const stream = channel.request("ModelInfer");
    streams[client] = stream;
    let said: IncomingHttpHeaders | undefined;
    const hear = (headers: IncomingHttpHeaders): void => {
      said = headers;
    };
    stream.on("response", hear).on("trailers", hear).on("error", ignore).resume();
    stream.on("close", () => {
      const nowMs = performance.now();
      streams[client] = undefined;
      if (said?.["grpc-status"] !== "0") failure ??= reasonIn(said);
      else if (counts) latenciesMs.push(nowMs - sentMs);
      if (!counts) warming -= 1;
      if (failure === undefined && !abort.aborted && !(counts && isOver(nowMs))) send(client, nowMs, true);
      else if (--running === 0) done.resolve();
    });
    stream.end(frames[next++ % frames.length]);
  }

  for (let client = 0; client < clients; client++) send(client, startMs, false);
  using _listening = onAbort(abort, (reason) => {
    done.reject(reason);
    for (const stream of streams) stream?.close(constants.NGHTTP2_CANCEL);
  });
  await done.promise;
  const answers = clients + latenciesMs.length;
  return {
    rate: failure === undefined ? (1000 * answers) / (performance.now() - startMs) : 0,
    latenciesMs,
    failure,
  };
}

function ignore(): void {}

function reasonIn(headers: IncomingHttpHeaders | undefined): string {
  return unescapeUrl(String(headers?.["grpc-message"] ?? "the connection to the server closed"));
}
