import type { IncomingMessage, ServerOptions, ServerResponse } from "node:http";
import type { Server as NetServer, Socket } from "node:net";
import { REQUEST_ID_HEADER, RequestIds } from "../../base/request-id.ts";
import { Scope } from "../../base/scope.ts";
import type { Frontend, ListenOptions, TlsOptions } from "../../network/frontend.ts";
import { listen } from "../../network/listen.ts";
import { type Secured, secure } from "../../network/tls.ts";
import { Connection, type ConnectionParts, type HttpTimeouts } from "./connection.ts";
import { ResponseFlusher } from "./exchange.ts";

// An import would read every export, and the getter of WebSocket loads megabytes of code.
const { Server } = process.getBuiltinModule("node:http");

/** A balancer must be the one to close an idle connection, and the most patient wait ten minutes. */
export const HTTP_TIMEOUTS: HttpTimeouts = {
  stallMs: 60_000,
  idleMs: 600_000,
  headMs: 60_000,
  requestMs: 600_000,
};

const MAX_HEAD_BYTES = 64 * 1024;

export interface PortOptions extends ListenOptions {
  readonly tls?: TlsOptions | undefined;
}

export interface PortParts extends Omit<ConnectionParts, "flusher" | "ids"> {
  /** Sets the headers that every answer has. */
  readonly mark?: ((request: IncomingMessage, response: ServerResponse) => void) | undefined;
}

/** Listens, and gives every request to `parts.handle`. */
export async function openPort(
  protocol: "http" | "metrics",
  options: PortOptions,
  given: PortParts,
): Promise<Frontend> {
  const parts = { ...given, flusher: new ResponseFlusher(), ids: new RequestIds() };
  const { headMs, requestMs } = parts.timeouts;
  const connections = new Map<Socket, Connection>();
  let dismissing = false;

  function accept(request: IncomingMessage, response: ServerResponse): void {
    parts.mark?.(request, response);
    if (dismissing) response.shouldKeepAlive = false;
    connections.get(request.socket)?.accept(request, response);
  }

  async function stop(end: (connection: Connection) => void): Promise<void> {
    stopped = true;
    if (server.listening) server.close();
    for (const connection of connections.values()) end(connection);
    await Promise.all(Array.from(connections.values(), (connection) => connection.gone));
    secured?.[Symbol.dispose]();
  }

  const settings: ServerOptions = {
    maxHeaderSize: MAX_HEAD_BYTES,
    requireHostHeader: false,
    headersTimeout: headMs,
    requestTimeout: requestMs,
    connectionsCheckingInterval: Math.ceil(headMs / 4),
    // A connection watches for idleness itself. Node would make two timers for each request.
    keepAliveTimeout: 0,
  };
  let stopped = false;
  await using starting = new Scope();
  const secured = options.tls && starting.use(await secureServer(protocol, options.tls, parts, settings));
  const server: NetServer = Object.assign(secured?.server ?? new Server(settings), {
    /** `close` calls this, and Node's own takes a connection for idle while its answer is still leaving. */
    closeIdleConnections(): void {},
  });
  server.on(secured ? "secureConnection" : "connection", (socket: Socket) => {
    if (stopped) return void socket.destroy(); // Its handshake outlasted the port.
    connections.set(socket, new Connection(socket, parts));
    socket.on("close", () => connections.delete(socket));
  });
  server.on("request", accept);
  server.on("checkContinue", accept);
  server.on("checkExpectation", ({ headers }: IncomingMessage, response: ServerResponse) => {
    response.writeHead(417, [REQUEST_ID_HEADER, parts.ids.idFor(headers[REQUEST_ID_HEADER])]).end();
  });
  server.on("timeout", (socket: Socket) => connections.get(socket)?.timedOut());
  const address = await listen(server, protocol, options);
  starting.move();
  server.on("error", (error) => {
    parts.log.error(`the ${protocol} port could not accept a connection: ${error.message}`);
  });

  return {
    address,
    stopListening: () => void server.close(),
    dismiss() {
      dismissing = true;
    },
    drain: () => stop((connection) => connection.drain()),
    [Symbol.asyncDispose]: () => stop((connection) => connection.destroy()),
  };
}

async function secureServer(
  protocol: string,
  tls: TlsOptions,
  parts: PortParts,
  settings: ServerOptions,
): Promise<Secured> {
  const https = await import("node:https");
  return secure(protocol, tls, parts, (more) => new https.Server({ ...settings, ...more }));
}
