import assert from "node:assert/strict";
import { test } from "node:test";
import { CODES, StatusError } from "../../base/status.ts";
import { EMPTY, flatten } from "../../tensor/payload.ts";
import { packStrings } from "../../tensor/strings.ts";
import { INFER, MIB, message, refusal, start, until, X } from "../testing/rig.ts";

const LENGTH = "Inference-Header-Content-Length";
const GENERATE = "/v2/models/m/generate";
const ints = (...values) => Buffer.from(Int32Array.from(values).buffer);
const binary = (name, bytes) => ({ ...X, name, data: undefined, parameters: { binary_data_size: bytes } });

function postBinary(post, document, bytes) {
  const json = Buffer.from(JSON.stringify(document));
  return post(INFER, Buffer.concat([json, bytes]), { [LENGTH]: `${json.length}` });
}

test("a request reaches the service with its types intact, and its answer comes back", async (t) => {
  const { service, post } = await start(t);
  service.onCall = (call) => call.respond({ parameters: call.request.parameters });
  const parameters = '{"int":18446744073709551615,"double":1.0,"flag":true,"text":"é\\""}';
  const body = `{"id":"\\"7\\"","parameters":${parameters},"inputs":[${JSON.stringify(X)}],"extra":[{}]}`;
  assert.equal(
    await (await post("/v2/models/m/versions/3/infer?x=1", body)).text(),
    `{"id":"\\"7\\"","model_name":"m","model_version":"3","parameters":${parameters},` +
      `"outputs":[${JSON.stringify(X)}]}`,
  );
  const { model, version, streaming, protocol, forwarded } = service.calls[0].request;
  assert.deepEqual([model, version, streaming, protocol, forwarded], ["m", "3", false, "HTTP", undefined]);
});

test("a document works as people save it, and as libraries order and fill it", async (t) => {
  const { post } = await start(t);
  const saved = JSON.stringify({ inputs: [X] }, null, "\t").replaceAll("\n", "\r\n");
  const sorted = Object.fromEntries(Object.entries(X).sort());
  for (const body of [
    `\ufeff${saved}\r\n`,
    Buffer.from(`\ufeff${saved}`, "utf16le"),
    Buffer.from(saved, "utf16le").swap16(),
    { inputs: [sorted] },
    { id: null, outputs: null, parameters: { priority: null }, inputs: [{ ...X, parameters: null }] },
  ]) {
    assert.deepEqual((await (await post(INFER, body)).json()).outputs, [X]);
  }
});

test("binary tensors follow the JSON in order, both ways", async (t) => {
  const { service, post } = await start(t);
  const inputs = [binary("A", 8), X, binary("B", 8)];
  const outputs = ["A", "X", "B"].map((name) => ({ name, parameters: { binary_data: name !== "A" } }));
  for (const [fields, described, bytes] of [
    [{ outputs }, [{ ...X, name: "A", data: [3, 4] }, binary("X", 8), inputs[2]], ints(1, 2, 5, 6)],
    [{ parameters: { binary_data_output: true } }, inputs.with(1, binary("X", 8)), ints(3, 4, 1, 2, 5, 6)],
  ]) {
    const response = await postBinary(post, { inputs, ...fields }, ints(3, 4, 5, 6));
    const body = Buffer.from(await response.arrayBuffer());
    const length = Number(response.headers.get(LENGTH));
    assert.equal(JSON.stringify(JSON.parse(body.subarray(0, length)).outputs), JSON.stringify(described));
    assert.deepEqual(body.subarray(length), bytes);
  }
  assert.equal(service.calls[1].request.parameters.size, 0);
});

test("shared memory and classification are left to the service", async (t) => {
  const { service, post } = await start(t);
  const { data: _, ...described } = X;
  service.onCall = (call) => call.respond({ outputs: [{ ...described, data: EMPTY, inSharedMemory: true }] });
  const response = await post(INFER, {
    inputs: [{ ...described, parameters: { shared_memory_region: "r" } }],
    outputs: [{ name: "X", parameters: { classification: 2 } }],
  });
  assert.deepEqual((await response.json()).outputs, [described]);
  const { inputs, outputs } = service.calls[0].request;
  assert.deepEqual([...inputs[0].parameters], [["shared_memory_region", "r"]]);
  assert.deepEqual([...outputs[0].parameters], [["classification", 2n]]);
});

test("a malformed request gets 400 and the cause", async (t) => {
  const { service, post } = await start(t, { maxInputBytes: 1000 });
  const input = (fields) => ({ inputs: [{ ...X, ...fields }] });
  const wide = { ...X, datatype: "FP64", shape: [70], data: Array(70).fill(0) };
  const both = { binary_data: true, shared_memory_region: "r" };
  for (const [body, cause] of [
    ["", /JSON buffer at byte 0/],
    ['{"inputs":[]}x', /the end of the document/],
    [{}, /'inputs'/],
    [{ inputs: {} }, /'inputs' as an array/],
    [{ id: 7, inputs: [] }, /'id'.*string/],
    [input({ name: undefined }), /'name'/],
    [input({ datatype: undefined }), /'datatype'.*'X'/],
    [input({ datatype: "toString" }), /'toString'.*'X'.*FP32/],
    [input({ shape: undefined }), /'shape'.*'X'/],
    ...[[-1], [1.5], ["2"], [2 ** 53], Array(33).fill(1)].map((shape) => [input({ shape }), /'shape'.*'X'/]),
    [input({ shape: [2 ** 31, 2 ** 29] }), /'X'.*data has 2/],
    [input({ data: undefined }), /'X' sets none/],
    [input({ parameters: { binary_data_size: 0 } }), /'X' sets 2/],
    [{ inputs: [binary("X", -1)] }, /'binary_data_size'/],
    [{ inputs: [binary("X", 8)] }, /'X', expecting 8 additional bytes/],
    [{ inputs: [wide, wide] }, /1120.*1000/],
    [{ inputs: [], parameters: { stops: [1] } }, /'stops'/],
    [{ inputs: [], parameters: { binary_data_output: 1 } }, /'binary_data_output'/],
    [{ inputs: [], outputs: [{}] }, /'name'/],
    [{ inputs: [], outputs: [{ name: "Y", parameters: both }] }, /both.*'Y'/],
    ['{"inputs":[{"name":"X","datatype":"INT8","shape":[1],"data":[1],"datatype":"UINT8"}]}', /only once/],
    ['{"inputs":[{"data":1 x,"name":"X","datatype":"INT8","shape":[1]}]}', /found 'x'/],
  ]) {
    assert.match(await refusal(post(INFER, body)), new RegExp(`^400 .*${cause.source}`));
  }
  assert.match(await refusal(postBinary(post, { inputs: [X] }, ints(1))), /^400 unexpected additional/);
  for (const length of ["3", "-1", "many", "1e0"]) {
    assert.match(await refusal(post(INFER, "{}", { [LENGTH]: length })), /^400 inference header size/);
  }
  assert.match(await refusal(post("/v2/models/absent/infer", "")), /^404 .*absent/);
  assert.equal(service.calls.length, 0);
});

test("an error's code picks the status, and only a fault of the server is logged", async (t) => {
  const { service, errors, post } = await start(t);
  const statuses = [];
  for (const code of CODES) {
    service.onCall = (call) => call.respond({ error: new StatusError(code, "no") });
    statuses.push(Number.parseInt(await refusal(post(INFER, { inputs: [X] })), 10));
  }
  assert.deepEqual([statuses, errors], [[400, 500, 404, 400, 503, 501, 400, 400], []]);
  service.onCall = (call) => call.respond({ outputs: [{ ...X, data: Buffer.alloc(3) }] });
  assert.match(await refusal(post(INFER, { inputs: [X] })), /^500/);
  assert.match(errors.join(), /POST \/v2\/models\/m\/infer failed: RangeError/);
});

test("a raw body takes the shape of the only input", async (t) => {
  const { service, post } = await start(t);
  async function raw(inputs, maxBatchSize, body) {
    Object.assign(service, { inputs, maxBatchSize });
    const response = await post(INFER, body, { [LENGTH]: "0" });
    return response.ok ? service.calls.at(-1).request.inputs[0] : refusal(response);
  }
  const one = (shape, datatype = "INT32") => [{ name: "X", datatype, shape }];
  assert.deepEqual((await raw(one([-1, -1, 2]), 4, ints(1, 2, 3, 4))).shape, [1, 2, 2]);
  assert.deepEqual(flatten((await raw(one([-1, 1], "BYTES"), 4, "hi")).data), packStrings(["hi"]));
  assert.match(await raw(one([-1, -1]), 0, ints(1)), /^400 .*more than one/);
  assert.match(await raw(one([-1]), 0, "12345"), /^400 .*5 bytes/);
  assert.match(await raw(one([2], "BYTES"), 0, "hi"), /^400 .*shape \[1\]/);
  const extra = { ...one([1])[0], name: "W", optional: true };
  assert.deepEqual((await raw([extra, ...one([-1])], 0, ints(1, 2))).shape, [2]);
  assert.match(await raw([...one([1]), { ...one([1])[0], name: "W" }], 0, ints(1)), /^400 .*got 2 inputs/);
});

test("headers that match are forwarded under the names they were sent with", async (t) => {
  const { service, wire } = await start(t, { forwardPattern: /tenant-/iu });
  await wire(message(INFER, undefined, "Tenant-Id: 海", "Other: no", "x-tenant-zone: sea"));
  assert.deepEqual((await service.call()).request.forwarded, [
    ["Tenant-Id", "海"],
    ["x-tenant-zone", "sea"],
  ]);
});

test("other requests are answered while a large document is read and written", async (t) => {
  const { service, budget, wire } = await start(t);
  service.holdCalls();
  const data = Array(4 * MIB).fill(7);
  const large = { inputs: [{ ...X, datatype: "INT8", shape: [data.length], data }] };
  const client = await wire(message(INFER, large));
  const probe = await wire();
  await until(() => budget.heldBytes > 8 * MIB);
  probe.socket.write("GET /v2/health/live HTTP/1.1\r\n\r\n");
  await probe.answers(1);
  assert.equal(service.calls.length, 0);

  (await service.call()).respond();
  probe.socket.write("GET /v2/health/live HTTP/1.1\r\n\r\n");
  await probe.answers(2);
  assert.equal(client.text, "");
  await until(() => client.text.endsWith("7,7]}]}"));
});

test("generate sorts keys into inputs and parameters, and unwraps lone elements", async (t) => {
  const { service, post } = await start(t);
  service.inputs = [
    { name: "text", datatype: "BYTES", shape: [-1, 1] },
    { name: "pairs", datatype: "FP32", shape: [-1, -1, 2] },
    { name: "none", datatype: "BOOL", shape: [-1] },
  ];
  service.onCall = (call) => call.respond({ parameters: new Map([["heat", 0.5]]) });
  const body = { id: "7", text: "hi", none: [], seed: null, parameters: { pairs: [1, 2, 3, 4], top: 5 } };
  assert.deepEqual(await (await post(GENERATE, body)).json(), {
    ...{ id: "7", model_name: "m", model_version: "3", heat: 0.5 },
    ...{ text: "hi", none: [], pairs: [1, 2, 3, 4] },
  });
  const { inputs, parameters } = service.calls[0].request;
  assert.equal(JSON.stringify(inputs.map((input) => input.shape)), "[[1,1],[0],[1,2,2]]");
  assert.deepEqual(Object.fromEntries(parameters), { id: "7", top: 5n });
  for (const pairs of [[1, 2, 3], JSON.parse("[[[1,2]],[[3,4]]]")]) {
    assert.match(await refusal(post(GENERATE, { pairs })), /^400 .*'pairs'.*\[-1,-1,2\]/);
  }
  assert.match(await refusal(post(GENERATE, { stop: ["x"] })), /^400 .*'stop'.*takes 'text', 'pairs'/);
});

test("generate takes exactly one response, and stops a model that sends more", async (t) => {
  const { service, post } = await start(t);
  service.onCall = (call) => {
    call.respond({}, false);
    setImmediate(() => call.end());
  };
  assert.deepEqual((await (await post(GENERATE, { X: [1, 2] })).json()).X, [1, 2]);
  service.onCall = (call) => call.end();
  assert.match(await refusal(post(GENERATE, {})), /^400 .*exactly 1.*stream/);
  service.onCall = (call) => [call.respond({}, false), call.respond({}, false)];
  assert.match(await refusal(post(GENERATE, {})), /^400 .*exactly 1.*stream/);
  await until(() => service.calls[2].cancelled);
});
