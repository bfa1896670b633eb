import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { deflateSync, gzipSync } from "node:zlib";
import { flatten, piecesOf, Rope } from "../../tensor/payload.ts";
import { head, INFER, MIB, message, refusal, start, until, X } from "../testing/rig.ts";
import { preferredEncoding } from "./compression.ts";

const RAW = "Inference-Header-Content-Length";
const padded = (bytes) => JSON.stringify({ inputs: [X] }).padEnd(bytes);
const chunk = (text) => `${text.length.toString(16)}\r\n${text}\r\n`;

test("a body may be as large as the limit, as sent and as inflated, and no larger", async (t) => {
  const { post } = await start(t, { maxInputBytes: 1000 });
  for (const [encoding, pack] of [
    ["identity", String],
    ["gzip", gzipSync],
    ["deflate", deflateSync],
  ]) {
    const headers = { "Content-Encoding": encoding };
    assert.equal((await post(INFER, pack(padded(1000)), headers)).status, 200);
    assert.match(
      await refusal(post(INFER, pack(padded(1001)), headers)),
      /^400 .*1000.*--http-max-input-size/,
    );
  }
});

test("a chunked body is refused as it passes the limit, and the connection serves on", async (t) => {
  const { budget, wire } = await start(t, { maxInputBytes: 1000 });
  const client = await wire(head(INFER, "Transfer-Encoding: chunked"), chunk(padded(600)).repeat(2));
  assert.deepEqual(await client.answers(1), [400]);
  assert.equal(budget.heldBytes, 0);
  client.socket.write(chunk(padded(600)) + chunk("") + message(INFER));
  assert.deepEqual(await client.answers(2), [400, 200]);
});

test("a client that sends everything before it reads still gets its refusal", async (t) => {
  const { wire } = await start(t, { maxInputBytes: 1000 });
  const client = await wire(head(INFER, `Content-Length: ${16 * MIB}`, "Connection: close"));
  client.socket.pause();
  assert.ifError(await new Promise((resolve) => client.socket.write(Buffer.alloc(16 * MIB), resolve)));
  client.socket.resume();
  await client.closed;
  assert.deepEqual(client.statuses, [400]);
});

test("only a body that is wanted is invited", async (t) => {
  const { wire } = await start(t, { maxInputBytes: 1000 });
  const expecting = (bytes) => wire(head(INFER, "Expect: 100-continue", `Content-Length: ${bytes}`));
  assert.deepEqual(await (await expecting(1001)).answers(1), [400]);
  const client = await expecting(1000);
  await client.answers(1);
  client.socket.write(padded(1000));
  assert.deepEqual(await client.answers(2), [100, 200]);
});

test("the budget counts bytes that have come, and the excess is refused at once", async (t) => {
  const { service, budget, get, post, wire } = await start(t, { budgetBytes: 1000 });
  const slow = await wire(head(INFER, "Content-Length: 900"), padded(600));
  await until(() => budget.heldBytes === 600);
  assert.match(await refusal(post(INFER, padded(401))), /^503 .*--max-queued-bytes/);
  assert.match(await refusal(post(INFER, gzipSync(padded(401)), { "Content-Encoding": "gzip" })), /^503/);
  const wide = { inputs: [{ ...X, datatype: "INT64", shape: [60], data: Array(60).fill(0) }] };
  assert.match(await refusal(post(INFER, wide)), /^503/);
  assert.equal((await get("/v2/health/live")).status, 200);
  assert.equal((await post(INFER, padded(400))).status, 200);
  slow.socket.write(" ".repeat(300));
  assert.deepEqual([await slow.answers(1), service.calls.length], [[200], 2]);
});

test("a large body reaches the service in its pieces, and tiny pieces are joined", async (t) => {
  const { service, post, wire } = await start(t);
  const bytes = randomBytes(MIB);
  await (await post(INFER, bytes, { [RAW]: "0" })).arrayBuffer();
  const { data } = service.calls[0].request.inputs[0];
  assert.ok(data instanceof Rope && flatten(data).equals(bytes));

  const text = "abcd".repeat(1030);
  await wire(head(INFER, "Transfer-Encoding: chunked", `${RAW}: 0`), [...text, ""].map(chunk).join(""));
  const dribbled = (await service.call(1)).request.inputs[0].data;
  assert.ok(piecesOf(dribbled).length < 30);
  assert.equal(flatten(dribbled).toString(), text);
});

test("compression that is unknown, absent or cut short is refused", async (t) => {
  const { post } = await start(t);
  assert.match(await refusal(post(INFER, padded(0), { "Content-Encoding": "br" })), /^501 .*gzip, deflate/);
  for (const body of [padded(0), gzipSync(padded(0)).subarray(0, -9)]) {
    assert.match(await refusal(post(INFER, body, { "Content-Encoding": "GZIP" })), /^400 .*Content-Encoding/);
  }
});

test("an answer is compressed on request, unless it is small", async (t) => {
  const { post } = await start(t);
  const bytes = randomBytes(MIB);
  for (const encoding of ["gzip", "deflate"]) {
    const headers = { [RAW]: "0", "Accept-Encoding": encoding };
    const response = await post(INFER, bytes, headers);
    assert.equal(response.headers.get("Content-Encoding"), encoding);
    assert.ok(bytes.equals(Buffer.from(await response.arrayBuffer()).subarray(+response.headers.get(RAW))));
    assert.equal((await post(INFER, Buffer.alloc(4), headers)).headers.get("Content-Encoding"), null);
  }
});

test("a lease outlasts the client while its bytes are being compressed", async (t) => {
  const { service, frontend, wire } = await start(t);
  service.holdCalls();
  const binary = { inputs: [X], parameters: { binary_data_output: true } };
  await wire(message(INFER, binary, "Accept-Encoding: gzip"));
  (await service.call()).respond({ outputs: [{ ...X, data: randomBytes(4 * MIB) }] });
  await frontend[Symbol.asyncDispose]();
  assert.equal(service.leases, 1);
});

test("the encoding with the greatest weight is chosen", () => {
  for (const [accepted, chosen] of [
    ["gzip, deflate", "gzip"],
    ["br, Deflate", "deflate"],
    ["gzip; q=0.2, deflate;q=0.5", "deflate"],
    ["identity, gzip", undefined],
    ["gzip;q=0", undefined],
    ["gzip;q=high, constructor", undefined],
  ]) {
    assert.equal(preferredEncoding(accepted), chosen, accepted);
  }
});
