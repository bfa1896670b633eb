import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:http2";
import { test } from "node:test";
import { generateLoad } from "./load.ts";

test("a server that favours one client gets no rate above its capacity", async (t) => {
  const waiting = [];
  const server = createServer().on("stream", (stream) => waiting.push(stream.resume()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const session = connect(`http://127.0.0.1:${server.address().port}`);
  let answers = 0;
  // The newest go first for a while, as when a small batch keeps overtaking a large one.
  const serving = setInterval(() => {
    const stream = answers < 40 ? waiting.pop() : waiting.shift();
    if (!stream) return;
    answers += 1;
    stream.respond({ "grpc-status": "0" }, { endStream: true });
  }, 5);
  t.after(() => {
    clearInterval(serving);
    session.close();
    server.close();
  });

  const channel = { request: () => session.request({ ":method": "POST" }) };
  const load = { frames: [Buffer.alloc(5)], first: 0, clients: 8, secs: 0.1 };
  const startMs = performance.now();
  const { rate, latenciesMs, failure } = await generateLoad(channel, load, new AbortController().signal);
  const secs = (performance.now() - startMs) / 1000;

  assert.equal(failure, undefined);
  assert.equal(latenciesMs.length, answers - load.clients);
  // A timer may fire a millisecond early.
  assert.ok(rate >= answers / secs && rate <= 1000 / 4, `${rate} a second, from ${answers} in ${secs} s`);
});
