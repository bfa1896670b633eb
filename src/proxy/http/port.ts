import http, { type IncomingMessage, type OutgoingMessage, type ServerResponse } from "node:http";
import https from "node:https";
import { Server } from "node:net";
import { Leases } from "../../base/lease.ts";
import { messageOf } from "../../base/status.ts";
import { errorJson } from "../../http/transport/status.ts";
import type { ListenOptions } from "../../network/frontend.ts";
import { listen } from "../../network/listen.ts";
import { isSecure, PROBE_AFTER_MS, type ProxyPort, tlsOptions, type Upstream } from "../upstream.ts";
import type { WatchParts } from "../watch.ts";
import { HttpWatcher, type Send } from "./watcher.ts";

/** These are about one connection. Node has answered `Expect` itself. */
const HOP_BY_HOP = /^(connection|keep-alive|proxy-connection|upgrade|expect)$/i;
/** Shorter than any server keeps an idle connection, so that no request is sent on one that is closing. */
const IDLE_UPSTREAM_MS = 1000;
const MAX_HEADER_BYTES = 1024 * 1024;

/** Passes every request on as it arrives, and its answer back. */
export async function openHttpPort(
  place: ListenOptions,
  upstream: Upstream,
  parts: WatchParts,
): Promise<ProxyPort> {
  const { Agent, request: open } = isSecure(upstream) ? https : http;
  const agent = new Agent({ keepAlive: true, timeout: IDLE_UPSTREAM_MS, noDelay: true });
  const tls = isSecure(upstream) && tlsOptions(upstream);
  const send: Send = (options) =>
    open(upstream.url, { ...tls, agent, maxHeaderSize: MAX_HEADER_BYTES, ...options });
  const watcher = new HttpWatcher(parts, send, isSecure(upstream) ? upstream.url.host : undefined);
  const exchanges = new Leases();
  let draining = false;

  const forward = (request: IncomingMessage, response: ServerResponse): void => {
    // Node takes a flat list too, which keeps the names' case and order.
    const headers = requestHeaders(request, upstream) as unknown as http.OutgoingHttpHeaders;
    const passed = send({ method: request.method, path: request.url, headers });
    const watched = watcher.watch(request);
    const underWay = exchanges.take();
    let failed = false;
    const fail = (thrown: unknown): void => {
      failed = true;
      badGateway(response, upstream, thrown);
    };
    relay(request, passed);
    passed.on("error", (thrown) => {
      // A server may answer before it has read all, and then close.
      if (!response.headersSent) fail(thrown);
      request.unpipe(passed).resume();
    });
    passed.on("response", (answer) => {
      answer.on("error", fail);
      response.sendDate = false;
      if (draining) response.shouldKeepAlive = false;
      try {
        // Node frames the body as this client's version of HTTP allows.
        const kept = without(
          answer.rawHeaders,
          (name) => HOP_BY_HOP.test(name) || /^transfer-encoding$/i.test(name),
        );
        response.writeHead(answer.statusCode as number, answer.statusMessage, kept);
      } catch (thrown) {
        passed.destroy();
        return fail(thrown);
      }
      if (answer.headers["content-length"] === undefined) response.flushHeaders();
      watched?.answered(answer);
      relay(answer, response);
    });
    response.once("close", () => {
      watched?.ended(failed);
      if (!response.writableFinished || !request.complete) passed.destroy();
      if (!request.complete) request.unpipe(passed).resume();
      underWay[Symbol.dispose]();
    });
  };

  // The upstream has its own limits, and the proxy adds none.
  const limits = { requestTimeout: 0, keepAliveTimeout: 0, maxHeaderSize: MAX_HEADER_BYTES };
  const probes = { keepAlive: true, keepAliveInitialDelay: PROBE_AFTER_MS };
  const server = http.createServer(
    { ...limits, ...probes, requireHostHeader: false } as http.ServerOptions,
    (request, response) => {
      const pass = (): void => {
        try {
          forward(request, response);
        } catch (thrown) {
          badGateway(response, upstream, thrown);
        }
      };
      // A pipelined request waits for its turn. On a connection of its own it could overtake the one before.
      if (response.socket) pass();
      else response.once("socket", pass);
    },
  );
  return {
    address: await listen(server, "http", place),
    async drain() {
      draining = true;
      // HTTP's own `close` would cut an answer whose last bytes wait for a slow reader.
      Server.prototype.close.call(server);
      await exchanges.drained();
      server.closeAllConnections();
    },
    [Symbol.dispose]() {
      server.close().closeAllConnections();
      agent.destroy();
    },
  };
}

function relay(from: IncomingMessage, to: OutgoingMessage): void {
  from.pipe(to, { end: false });
  from.on("end", () => {
    const { rawTrailers } = from;
    to.addTrailers(
      rawTrailers.flatMap((name, at) => (at % 2 ? [] : [[name, rawTrailers[at + 1]] as [string, string]])),
    );
    to.end();
  });
}

function requestHeaders({ rawHeaders, headers, method }: IncomingMessage, upstream: Upstream): string[] {
  // Behind TLS, the host must be the one that the connection was made to.
  const ownHost = isSecure(upstream) || headers.host === undefined;
  const kept = without(rawHeaders, (name) => HOP_BY_HOP.test(name) || (ownHost && /^host$/i.test(name)));
  if (ownHost) kept.unshift("Host", upstream.url.host);
  // Node would send an empty body in chunks.
  const hasBody = "content-length" in headers || "transfer-encoding" in headers;
  if (!hasBody && /^P/.test(method ?? "")) kept.push("Content-Length", "0");
  return kept;
}

function without(raw: readonly string[], isDropped: (name: string) => boolean): string[] {
  return raw.filter((_, at) => !isDropped(raw[at - (at % 2)] as string));
}

function badGateway(response: ServerResponse, { url }: Upstream, thrown: unknown): void {
  if (response.headersSent) {
    response.destroy();
    return;
  }
  response.writeHead(502, "Bad Gateway", { "Content-Type": "application/json" });
  response.end(errorJson(`despina record got no answer from ${url.origin}: ${messageOf(thrown)}`));
}
