import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:http2";
import { createServer } from "node:net";
import { Leases } from "../../base/lease.ts";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { until } from "../../grpc/testing/client.ts";
import { payloadOf } from "../../tensor/payload.ts";
import { Http2Connection } from "../connection.ts";
import { encodeHeaders } from "../hpack.ts";
import { ConnectionError } from "../protocol.ts";
import { RawClient } from "./raw-client.ts";

export const HEAD = encodeHeaders({ ":status": "200" });

/** Notes what happens to a stream, and echoes the request if it is to. */
class Served {
  readonly pieces = [];
  readonly events = [];
  sentBytes = 0;
  droppedBytes = 0;

  constructor(stream, leases, echoes) {
    Object.assign(this, { stream, leases, echoes });
  }

  answer(...payloads) {
    this.stream.respond(HEAD);
    for (const payload of payloads) if (payload.length > 0) this.stream.write(payload, this.leases.take());
    this.stream.end();
  }

  data(piece) {
    this.pieces.push(piece);
  }

  ended() {
    this.events.push("ended");
    if (this.echoes) this.answer(payloadOf(this.pieces));
  }

  sent(bytes) {
    this.sentBytes += bytes;
  }

  aborted(droppedBytes) {
    this.events.push("aborted");
    this.droppedBytes = droppedBytes;
  }

  closed() {
    this.events.push("closed");
  }
}

/** The state of a server with nothing above HTTP/2. `accept` gives it a socket. */
export function bareServer({ echoes = true, paused = false } = {}) {
  const [clock, leases, served, connections, faults] = [new FakeClock(), new Leases(), [], [], []];
  const sockets = new Set();
  function accept(socket) {
    sockets.add(socket);
    const listener = {
      accept(stream) {
        stream.setPaused(paused);
        served.push(new Served(stream, leases, echoes));
        return served.at(-1);
      },
      pinged() {},
      failed: (error) => error instanceof ConnectionError || faults.push(error),
      closed: () => sockets.delete(socket),
    };
    connections.push(new Http2Connection(socket, clock, listener));
  }
  /** Checks that each stream closes once and last, and that nothing is left. */
  async function close() {
    await Promise.all([...sockets].map((socket) => once(socket.destroy(), "close")));
    assert.deepEqual([faults, leases.count, clock.pendingTimers], [[], 0, 0]);
    for (const { events } of served) assert.match(events.join(), /^(ended,)?(aborted,)?closed$/);
  }
  return { clock, leases, served, connections, sockets, accept, close };
}

/** The same on a real port. */
export async function serve(t, options = {}) {
  const bare = bareServer(options);
  const server = createServer(bare.accept).listen(0, "127.0.0.1");
  await once(server, "listening");
  const address = `127.0.0.1:${server.address().port}`;
  t.after(() => {
    server.close();
    return bare.close();
  });
  return {
    ...bare,
    raw: (opening) => new RawClient(t, address, opening),
    open(settings = {}) {
      const session = connect(`http://${address}`, { settings, maxSessionMemory: 1000 }).on(
        "error",
        () => {},
      );
      t.after(() => session.destroy());
      return session;
    },
    async accepted(count = 1) {
      await until(() => bare.served.length >= count);
      return bare.served;
    },
  };
}
