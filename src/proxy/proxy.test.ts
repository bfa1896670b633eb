/** What the proxy must pass on, with upstreams that do what no inference server would. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { finished } from "node:stream/promises";
import { test } from "node:test";
import { create, toBinary } from "@bufbuild/protobuf";
import { systemClock as clock } from "../base/clock.ts";
import { ModelInferRequestSchema, ModelInferResponseSchema } from "../generated/grpc_service_pb.ts";
import { prefixOf } from "../grpc/wire/writer.ts";
import { RecordingReader } from "../recording/reader.ts";
import { RecordingProxy } from "./proxy.ts";

const INFER = "/inference.GRPCInferenceService/ModelInfer";
const MIB = Buffer.alloc(1024 * 1024);

async function rig(t, protocol) {
  const server = protocol === "HTTP" ? http.createServer() : http2.createServer();
  const sockets = [];
  server.on("connection", (socket) => sockets.push(socket));
  server.on("stream", (stream) => stream.on("error", () => {}));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const folder = mkdtempSync(join(tmpdir(), "proxy-"));
  const lines = [];
  const note = (line) => lines.push(line);
  const upstream = { url: new URL(`http://127.0.0.1:${server.address().port}`), tls: {} };
  const options = { file: join(folder, "a.rec"), rate: 1000, maxBytes: 2 ** 30, models: [] };
  const routes = [{ protocol, place: { address: "127.0.0.1", port: 0, reusePort: false }, upstream }];
  const proxy = await RecordingProxy.open(routes, options, {
    clock,
    log: { info: note, warn: note, error: note },
  });
  const url = `http://${/ to (\S+);/.exec(lines.join())[1]}`;
  const session = protocol === "HTTP" ? undefined : http2.connect(url).on("error", () => {});
  const hangUp = () => sockets.forEach((socket) => void socket.destroy());
  t.after(async () => {
    session?.destroy();
    await proxy[Symbol.asyncDispose]();
    server.close();
    hangUp();
    rmSync(folder, { recursive: true });
  });
  const call = (path, headers) =>
    session.request({ ":method": "POST", ":path": path, ...headers }).on("error", () => {});
  const summary = () => proxy[Symbol.asyncDispose]().then(() => lines.at(-1));
  return { server, proxy, url, call, hangUp, summary, file: options.file };
}

/** Writes to a stream that nobody reads, until it has stalled. Returns the MiB that it took. */
async function fill(stream) {
  for (let count = 1; count < 256; count++) {
    if (stream.write(MIB)) continue;
    const drained = await once(stream, "drain", { signal: AbortSignal.timeout(100) }).catch(() => false);
    if (!drained) return count;
  }
  return Number.POSITIVE_INFINITY;
}

const framed = (schema, fields) => {
  const bytes = toBinary(schema, create(schema, fields));
  return Buffer.concat([prefixOf(bytes.length, false), bytes]);
};

test("HTTP: headers, trailers and statuses pass, and so does a request that is not understood", async (t) => {
  const { server, url, summary } = await rig(t, "HTTP");
  const sent = http.request(`${url}/v2/models/m/infer?a=%20`, {
    method: "POST",
    headers: { "X-Two": ["a", "b"] },
  });
  sent.write("not JSON");
  sent.addTrailers({ "X-Sum": "1" });
  sent.end();
  const [request, response] = await once(server, "request");
  assert.equal(await text(request), "not JSON");
  assert.deepEqual(
    [request.url, request.rawHeaders.slice(0, 4)],
    ["/v2/models/m/infer?a=%20", ["X-Two", "a", "X-Two", "b"]],
  );
  assert.deepEqual(request.rawTrailers, ["X-Sum", "1"]);
  response.writeHead(418, "Teapot", { "Set-Cookie": ["a=1", "b=2"] }).write("short");
  response.addTrailers({ "X-Sum": "2" });
  response.end();
  const [answer] = await once(sent, "response");
  assert.deepEqual(
    [
      await text(answer),
      answer.statusCode,
      answer.statusMessage,
      answer.headers["set-cookie"],
      answer.rawTrailers,
    ],
    ["short", 418, "Teapot", ["a=1", "b=2"], ["X-Sum", "2"]],
  );
  assert.match(await summary(), /1 left out: not understood/);
});

test("HTTP: a client that does not read holds the upstream back, and one that leaves cancels", async (t) => {
  const { server, url } = await rig(t, "HTTP");
  const sent = http.get(url, () => {}).on("error", () => {});
  const [, response] = await once(server, "request");
  assert.ok((await fill(response)) < 256);
  sent.destroy();
  await once(response, "close");
});

test("HTTP: pipelined requests pass one by one, and no more once their client has left", async (t) => {
  const { server, url, proxy } = await rig(t, "HTTP");
  const socket = net.connect(new URL(url).port, "127.0.0.1").resume();
  const paths = [];
  server.on("request", (request) => paths.push(request.url));
  socket.write(["/1", "/2", "/3"].map((path) => `GET ${path} HTTP/1.1\r\nHost: a\r\n\r\n`).join(""));
  const [, first] = await once(server, "request");
  http.get(`${url}/other`, (answer) => answer.resume());
  (await once(server, "request"))[1].end();
  assert.deepEqual(paths, ["/1", "/other"]);
  first.end();
  const [, second] = await once(server, "request");
  socket.destroy();
  await Promise.all([once(second, "close"), proxy.drain()]);
  assert.deepEqual(paths, ["/1", "/other", "/2"]);
});

test("HTTP: an upstream that hangs up gives 502, or an answer that is seen to be cut", async (t) => {
  const { server, url, hangUp } = await rig(t, "HTTP");
  server.once("request", hangUp);
  const [failed] = await once(http.get(url), "response");
  assert.match(`${failed.statusCode} ${await text(failed)}`, /^502 .*no answer from/);
  server.once("request", (_, response) => response.write("half"));
  const [cut] = await once(http.get(url), "response");
  hangUp();
  await assert.rejects(text(cut), /aborted/);
});

test("HTTP: a stop waits for the request under way, and records it", async (t) => {
  const { server, url, proxy, summary } = await rig(t, "HTTP");
  const sent = http.request(`${url}/v2/models/m/infer`, { method: "POST" }).end('{"inputs":[]}');
  const [, response] = await once(server, "request");
  const drained = proxy.drain();
  response.end('{"outputs":[]}');
  const [answer] = await once(sent, "response");
  assert.deepEqual([await text(answer), answer.headers.connection], ['{"outputs":[]}', "close"]);
  await drained;
  assert.match(await summary(), /^recorded 1 request /);
});

test("gRPC: repeated metadata, trailers and an answer of headers alone pass", async (t) => {
  const { server, call } = await rig(t, "gRPC");
  const sent = call("/any.Service/Method", { "x-two": ["a", "b"], "grpc-timeout": "5S" }).end("ping");
  const [stream, headers, , raw] = await once(server, "stream");
  assert.match(raw.join(), /x-two,a,x-two,b/);
  assert.equal(headers["grpc-timeout"], "5S");
  stream.respond({ "x-first": "1" }, { waitForTrailers: true });
  stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "9", "x-last": "2" })).pipe(stream);
  const [[first], [last], body] = await Promise.all([
    once(sent, "response"),
    once(sent, "trailers"),
    text(sent),
  ]);
  assert.deepEqual([first["x-first"], body, last["grpc-status"], last["x-last"]], ["1", "ping", "9", "2"]);

  server.once("stream", (stream) => stream.respond({ "grpc-status": "12" }, { endStream: true }));
  const [alone, flags] = await once(call("/any.Service/Other"), "response");
  assert.deepEqual([alone["grpc-status"], flags & http2.constants.NGHTTP2_FLAG_END_STREAM], ["12", 1]);
});

test("gRPC: each side holds the other back, and a cancellation reaches the upstream", async (t) => {
  const { server, call } = await rig(t, "gRPC");
  const sent = call("/any.Service/Method");
  const [stream] = await once(server, "stream");
  stream.respond();
  for (const taken of await Promise.all([fill(sent), fill(stream)])) assert.ok(taken < 256);
  sent.close(http2.constants.NGHTTP2_CANCEL);
  await once(stream, "aborted");
  assert.equal(stream.rstCode, http2.constants.NGHTTP2_CANCEL);
});

test("gRPC: an upstream that hangs up gives UNAVAILABLE, and the next call connects again", async (t) => {
  const { server, call, hangUp, summary, file } = await rig(t, "gRPC");
  const request = framed(ModelInferRequestSchema, { modelName: "m" });
  server.once("stream", (stream) => stream.respond());
  const broken = call(INFER).end(request).resume();
  await once(broken, "response");
  hangUp();
  assert.equal((await once(broken, "trailers"))[0]["grpc-status"], "14");

  server.once("stream", (stream) => {
    const outputs = [{ name: "Y", datatype: "INT8", shape: [2n], contents: { intContents: [1, -1] } }];
    stream.respond({}, { waitForTrailers: true });
    stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
    stream.resume().on("end", () => stream.end(framed(ModelInferResponseSchema, { outputs })));
  });
  assert.equal((await once(call(INFER).end(request).resume(), "trailers"))[0]["grpc-status"], "0");
  assert.match(await summary(), /^recorded 1 request .*1 left out: refused/s);
  for await (const { responses } of new RecordingReader(file)) {
    assert.deepEqual(responses[0].outputs[0].data, Buffer.from([1, 255]));
  }
});

test("gRPC: a call that the upstream refuses unread is sent again, whole and not for ever", async (t) => {
  const { server, call } = await rig(t, "gRPC");
  const refuse = (stream) => stream.close(http2.constants.NGHTTP2_REFUSED_STREAM);
  for (const endsFirst of [true, false]) {
    const sent = call("/any.Service/Method");
    sent.write("one ");
    if (endsFirst) sent.end("two");
    const [first] = await once(server, "stream");
    await (endsFirst ? once(first.resume(), "end") : once(first, "data"));
    first.session.goaway(0, 2 ** 31 - 1);
    refuse(first);
    const [second] = await once(server, "stream");
    if (!endsFirst) sent.end("two");
    second.respond();
    second.pipe(second);
    assert.equal(await text(sent), "one two");
  }
  server.on("stream", refuse);
  assert.equal((await once(call("/any.Service/Method").end("one"), "response"))[0]["grpc-status"], "14");
});

test("gRPC: a slow client gets an answer that the upstream had finished before it left", async (t) => {
  const { server, call, hangUp } = await rig(t, "gRPC");
  const sent = call("/any.Service/Method").end();
  const [stream] = await once(server, "stream");
  const { session } = stream;
  stream.respond({}, { waitForTrailers: true });
  stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
  stream.resume().end("a".repeat(800_000));
  await once(stream, "close");
  await new Promise((resolve) => session.ping(resolve));
  hangUp();
  await once(session, "close");
  // The proxy has seen the old connection go once it serves a call on a new one.
  server.once("stream", (next) => next.respond({ "grpc-status": "0" }, { endStream: true }));
  await once(call("/any.Service/Method").end(), "response");
  const [body, [trailers]] = await Promise.all([text(sent), once(sent, "trailers")]);
  assert.deepEqual([body.length, trailers["grpc-status"]], [800_000, "0"]);
});

test("gRPC: a reset by the upstream keeps its code", async (t) => {
  const { server, call } = await rig(t, "gRPC");
  for (const code of [http2.constants.NGHTTP2_CANCEL, http2.constants.NGHTTP2_ENHANCE_YOUR_CALM]) {
    server.once("stream", (stream) => stream.close(code));
    const sent = call("/any.Service/Method").end("one").resume();
    await new Promise((resolve) => sent.on("close", resolve));
    assert.equal(sent.rstCode, code);
  }
});

for (const protocol of ["HTTP", "gRPC"]) {
  test(`${protocol}: a connection that says nothing does not hold up a stop`, async (t) => {
    const { url, proxy } = await rig(t, protocol);
    const silent = net.connect({ host: "127.0.0.1", port: new URL(url).port, allowHalfOpen: true });
    t.after(() => silent.destroy());
    await once(silent, protocol === "HTTP" ? "connect" : "data");
    await Promise.all([proxy.drain(), finished(silent.resume(), { writable: false }).catch(() => {})]);
  });
}
