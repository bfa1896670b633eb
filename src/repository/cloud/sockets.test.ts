import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, get } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { NO_ANSWER, Sockets } from "./sockets.ts";

test("a store's silence ends a request, before its answer or in the middle of it", async (t) => {
  const server = createServer(({ url }, response) => url === "/half" && response.write("half"));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  using sockets = new Sockets(5000, 100);
  for (const path of ["/nothing", "/half"]) {
    const url = `http://127.0.0.1:${server.address().port}${path}`;
    const request = get(url, { agent: sockets.agentFor(url) }, (body) => text(body).catch(() => {}));
    request.on("response", () => request.setTimeout(0)); // As Google's SDK does.
    const [error] = await once(request, "error");
    assert.deepEqual([error.code, error.message], ["ETIMEDOUT", NO_ANSWER], path);
  }
});

test("a socket that is used again gathers no listeners", async (t) => {
  const server = createServer((_, response) => response.end());
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  using sockets = new Sockets();
  const url = `http://127.0.0.1:${server.address().port}/`;
  const counts = [];
  for (let round = 0; round < 4; round++) {
    const request = get(url, { agent: sockets.http, timeout: 30_000 }, (body) => body.resume());
    const [socket] = await once(request, "socket");
    await once(socket, "free");
    counts.push(socket.listenerCount("timeout"));
  }
  assert.deepEqual(counts, Array(4).fill(counts[0]));
});
