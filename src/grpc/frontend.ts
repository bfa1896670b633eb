import { createServer, type Socket } from "node:net";
import type { Frontend, FrontendParts } from "../service/frontend.ts";
import { listen } from "../service/listen.ts";
import type { GrpcOptions } from "./options.ts";
import { createRouter } from "./router.ts";
import { shuttingDown } from "./status.ts";
import { Connection } from "./transport/connection.ts";
import { createTlsServer } from "./transport/tls.ts";

export async function startGrpc(parts: FrontendParts, options: GrpcOptions): Promise<Frontend> {
  const { clock, log } = parts;
  const route = createRouter({ ...parts, options });
  const connections = new Set<Connection>();
  /** Beneath TLS, so also those whose handshake has not finished. */
  const sockets = new Set<Socket>();

  function accept(socket: Socket): void {
    socket.on("error", () => socket.destroy());
    if (!server.listening || socket.destroyed) {
      socket.destroy();
      return;
    }
    const connection = new Connection(socket, { clock, log, keepalive: options.keepalive, route });
    connections.add(connection);
    void connection.gone.then(() => connections.delete(connection));
  }

  async function stop(end: (connection: Connection) => void): Promise<void> {
    if (server.listening) server.close();
    for (const connection of connections) end(connection);
    await Promise.all([...connections].map((connection) => connection.gone));
    for (const socket of sockets) socket.destroy();
  }

  const server = options.tls ? await createTlsServer(options.tls, log, accept) : createServer(accept);
  server.on("connection", (socket: Socket) => {
    sockets.add(socket);
    socket.on("close", () => sockets.delete(socket));
  });
  const address = await listen(server, "grpc", options);
  server.on("error", (error) => log.error(`the gRPC port could not accept a connection: ${error.message}`));

  return {
    address,
    drain: () => stop((connection) => connection.drain(shuttingDown())),
    [Symbol.asyncDispose]: () => stop((connection) => connection.destroy()),
  };
}
