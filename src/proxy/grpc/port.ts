import { once } from "node:events";
import http2, { type ClientHttp2Session, type ServerHttp2Session } from "node:http2";
import type { Socket } from "node:net";
import type { ListenOptions } from "../../network/frontend.ts";
import { listen } from "../../network/listen.ts";
import { isSecure, PROBE_AFTER_MS, type ProxyPort, tlsOptions, type Upstream } from "../upstream.ts";
import type { WatchParts } from "../watch.ts";
import { headersOf, RelayedCall } from "./relay.ts";
import { Unanswered } from "./unanswered.ts";
import { GrpcWatcher } from "./watcher.ts";

const MIB = 1024 * 1024;
const CONNECTION_WINDOW_BYTES = 16 * MIB;
/** How long a client has to close a connection that has ended. Some never do. */
const LINGER_MS = 1000;
/** Each stream's window bounds its memory. Node's own bound, 10 MB a connection, would fail large tensors. */
const SESSION = { maxSessionMemory: 2 ** 20, settings: { initialWindowSize: MIB } };

/** Passes every call on. Each client has a connection of its own to the upstream, so the upstream's limits are its. */
export async function openGrpcPort(
  place: ListenOptions,
  upstream: Upstream,
  parts: WatchParts,
): Promise<ProxyPort> {
  const connect = (): ClientHttp2Session => {
    const session = http2.connect(upstream.url, {
      ...SESSION,
      ...(isSecure(upstream) && tlsOptions(upstream)),
    });
    session.on("connect", (_, socket) => {
      socket.setKeepAlive(true, PROBE_AFTER_MS);
      if (!session.destroyed) session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
    });
    return session.on("error", () => {}); // Its streams fail with it.
  };
  const watcher = new GrpcWatcher(parts, connect);
  const unanswered = new Unanswered();
  const sockets = new Set<Socket>();
  const clients = new Set<ServerHttp2Session>();
  const calls = new Set<RelayedCall>();
  let draining = false;

  const server = http2.createServer(SESSION);
  server.on("connection", (socket: Socket) => {
    sockets.add(socket.setKeepAlive(true, PROBE_AFTER_MS));
    socket.on("close", () => sockets.delete(socket));
    socket.on("finish", () => setTimeout(() => socket.destroy(), LINGER_MS).unref());
  });
  server.on("session", (client) => {
    let session: ClientHttp2Session | undefined;
    const connected = (): ClientHttp2Session => {
      if (!session || session.closed || session.destroyed) session = connect();
      return session;
    };
    clients.add(client);
    client.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
    client
      .on("error", () => {})
      .on("close", () => {
        clients.delete(client);
        session?.close();
      });
    client.on("stream", (stream, _headers, _flags, raw?: string[]) => {
      const call = new RelayedCall(stream, headersOf(raw ?? []), {
        upstream,
        connected,
        watcher,
        unanswered,
      });
      calls.add(call);
      stream.on("close", () => calls.delete(call));
      if (draining) call.endRequests();
    });
  });
  return {
    address: await listen(server, "grpc", place),
    async drain() {
      draining = true;
      const closed = once(server.close(), "close");
      for (const client of clients) client.close();
      for (const call of calls) call.endRequests();
      await closed;
    },
    [Symbol.dispose]() {
      server.close();
      for (const call of calls) call.cutOff();
      for (const socket of sockets) socket.destroy();
    },
  };
}
