import { createServer, type Socket } from "node:net";
import { RequestIds } from "../base/request-id.ts";
import { Scope } from "../base/scope.ts";
import type { Frontend, TlsOptions } from "../network/frontend.ts";
import { listen } from "../network/listen.ts";
import { type Secured, secure } from "../network/tls.ts";
import type { FrontendParts } from "../service/api.ts";
import type { GrpcOptions } from "./options.ts";
import { createRouter } from "./router.ts";
import { shuttingDown } from "./status.ts";
import { Connection } from "./transport/connection.ts";

export async function startGrpc(parts: FrontendParts, options: GrpcOptions): Promise<Frontend> {
  const { access, clock, log } = parts;
  const forwardPattern = access.forwardable(options.forwardPattern);
  const route = createRouter({ ...parts, options: { ...options, forwardPattern } });
  const connections = new Set<Connection>();
  const ids = new RequestIds();
  let stopped = false;

  function accept(socket: Socket): void {
    socket.on("error", () => socket.destroy());
    if (stopped || socket.destroyed) {
      socket.destroy();
      return;
    }
    const connection = new Connection(socket, { clock, log, keepalive: options.keepalive, ids, route });
    connections.add(connection);
    void connection.gone.then(() => connections.delete(connection));
  }

  async function stop(end: (connection: Connection) => void): Promise<void> {
    stopped = true;
    if (server.listening) server.close();
    for (const connection of connections) end(connection);
    await Promise.all([...connections].map((connection) => connection.gone));
    secured?.[Symbol.dispose]();
  }

  await using starting = new Scope();
  const secured = options.tls && starting.use(await secureServer(options.tls, parts, accept));
  const server = secured?.server ?? createServer(accept);
  const address = await listen(server, "grpc", options);
  starting.move();
  server.on("error", (error) => log.error(`the gRPC port could not accept a connection: ${error.message}`));

  return {
    address,
    stopListening: () => void server.close(),
    dismiss() {
      for (const connection of connections) connection.dismiss();
    },
    drain: () => stop((connection) => connection.drain(shuttingDown())),
    [Symbol.asyncDispose]: () => stop((connection) => connection.destroy()),
  };
}

async function secureServer(
  tls: TlsOptions,
  parts: FrontendParts,
  accept: (socket: Socket) => void,
): Promise<Secured> {
  const { Server } = await import("node:tls");
  return secure("grpc", tls, parts, (settings) => new Server({ ...settings, ALPNProtocols: ["h2"] }, accept));
}
