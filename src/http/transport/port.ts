import { type IncomingMessage, Server, type ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Frontend, ListenOptions } from "../../service/frontend.ts";
import { listen } from "../../service/listen.ts";
import { Connection, type ConnectionParts, type Patience } from "./connection.ts";
import { Departures } from "./departures.ts";

/** A balancer must be the one to close an idle connection, and the most patient wait ten minutes. */
export const PATIENCE: Patience = { stallMs: 60_000, idleMs: 600_000, headMs: 60_000, requestMs: 600_000 };

const MAX_HEAD_BYTES = 64 * 1024;

class PatientServer extends Server {
  /** `close` calls this, and Node's own takes a connection for idle while its answer is still leaving. */
  override closeIdleConnections(): void {}
}

/** Listens, and gives every request to `parts.handle`. */
export async function openPort(
  protocol: "http" | "metrics",
  options: ListenOptions,
  given: Omit<ConnectionParts, "departures">,
): Promise<Frontend> {
  const parts = { ...given, departures: new Departures() };
  const { headMs, requestMs } = parts.patience;
  const connections = new Map<Socket, Connection>();

  function accept(request: IncomingMessage, response: ServerResponse): void {
    connections.get(request.socket)?.accept(request, response);
  }

  async function stop(end: (connection: Connection) => void): Promise<void> {
    if (server.listening) server.close();
    for (const connection of connections.values()) end(connection);
    await Promise.all(Array.from(connections.values(), (connection) => connection.gone));
  }

  const server = new PatientServer({
    maxHeaderSize: MAX_HEAD_BYTES,
    requireHostHeader: false,
    headersTimeout: headMs,
    requestTimeout: requestMs,
    connectionsCheckingInterval: Math.ceil(headMs / 4),
    // A connection watches for idleness itself. Node would make two timers for each request.
    keepAliveTimeout: 0,
  });
  server.on("connection", (socket: Socket) => {
    connections.set(socket, new Connection(socket, parts));
    socket.on("close", () => connections.delete(socket));
  });
  server.on("request", accept);
  server.on("checkContinue", accept);
  server.on("timeout", (socket: Socket) => connections.get(socket)?.timedOut());
  const address = await listen(server, protocol, options);
  server.on("error", (error) => {
    parts.log.error(`the ${protocol} port could not accept a connection: ${error.message}`);
  });

  return {
    address,
    drain: () => stop((connection) => connection.drain()),
    [Symbol.asyncDispose]: () => stop((connection) => connection.destroy()),
  };
}
