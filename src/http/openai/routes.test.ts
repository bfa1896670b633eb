import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { unavailable } from "../../base/status.ts";
import { filled } from "../../config/testing/configs.ts";
import { packStrings, unpackStrings } from "../../tensor/strings.ts";
import { MIB, message, start, until } from "../testing/rig.ts";

const text = (side, name) => `${side} { name: "${name}" data_type: TYPE_STRING dims: 1 }`;
const GENERATOR = text("input", "text_input") + text("output", "text_output");
const EMBEDDER = `${text("input", "text")} output { name: "embedding" data_type: TYPE_FP32 dims: 1 } max_batch_size: 2`;

const said = (words) => ({
  outputs: [{ name: "text_output", datatype: "BYTES", shape: [1], data: packStrings([words]) }],
});
const textsOf = ({ request }) => unpackStrings(request.inputs[0].data).map(String);

/** The rig checks that every lease and every byte of the budget comes back. */
async function serve(t, config, options) {
  const rig = await start(t, options);
  rig.service.config = filled(config);
  rig.service.holdCalls();
  return rig;
}

test("a slow reader pauses the model, and frees it by reading or by leaving", async (t) => {
  const { service, wire } = await serve(t, GENERATOR);
  const { socket } = await wire(message("/v1/completions", { model: "m", prompt: "a", stream: true }));
  const call = await service.call();
  for (const relieve of [() => socket.resume(), () => socket.destroy()]) {
    socket.pause();
    for (let sent = 0; !call.paused; await nextTurn()) {
      call.respond(said("a".repeat(100_000)), false);
      assert.ok(++sent < 1000, "the model was never paused");
    }
    relieve();
    await until(() => !call.paused);
  }
  await until(() => call.cancelled);
  call.respond(said("too late"));
});

test("an answer that is gathered whole counts against the server's budget", async (t) => {
  const { service, post } = await serve(t, GENERATOR, { budgetBytes: MIB });
  const answer = post("/v1/completions", { model: "m", prompt: "a" });
  const call = await service.call();
  for (let sent = 0; sent < 20; sent++) call.respond(said("a".repeat(100_000)), false);
  assert.equal((await answer).status, 503);
  await until(() => call.cancelled);
});

test("texts of like length share a call, but an ensemble gets each alone, or all if it splits them", async (t) => {
  const ensemble = `${EMBEDDER} platform: "ensemble" ensemble_scheduling { }`;
  const splits = 'parameters { key: "despina.split_batches" value { string_value: "true" } }';
  for (const [config, expected] of [
    [EMBEDDER, [["a", "bb"], ["cccc"]]],
    [ensemble, [["a"], ["bb"], ["cccc"]]],
    [`${ensemble.replace("size: 2", "size: 8")} ${splits}`, [["a", "bb", "cccc"]]],
  ]) {
    const { service, wire } = await serve(t, config);
    const { socket } = await wire(message("/v1/embeddings", { model: "m", input: ["cccc", "a", "bb"] }));
    await service.call();
    assert.deepEqual(service.calls.map(textsOf), expected);
    socket.destroy();
    await until(() => service.calls.every((call) => call.cancelled));
  }
});

test("when the queue refuses some texts, those that it took are cancelled", async (t) => {
  const { service, post } = await serve(t, EMBEDDER, { forwardPattern: /^tenant$/i });
  service.onCall = () => {
    if (service.calls.length > 0) throw unavailable("the queue is full");
  };
  const answer = await post("/v1/embeddings", { model: "m", input: ["a", "b", "c"] }, { tenant: "t" });
  assert.deepEqual([answer.status, (await answer.json()).error.message], [503, "the queue is full"]);
  assert.deepEqual(service.calls[0].request.forwarded, [["tenant", "t"]]);
  await until(() => service.calls[0].cancelled);
});

test("a vector that cannot have the wanted size ends the request at the first answer", async (t) => {
  const { service, post } = await serve(t, EMBEDDER);
  const answer = post("/v1/embeddings", { model: "m", input: ["a", "b", "c"], dimensions: 2 });
  const outputs = [{ name: "embedding", datatype: "FP32", shape: [2, 1], data: Buffer.alloc(8) }];
  (await service.call()).respond({ outputs });
  assert.equal((await (await answer).json()).error.param, "dimensions");
  await until(() => service.calls[1].cancelled);
});

test("a path or a method that /v1 lacks is refused in OpenAI's shape", async (t) => {
  const { get, post } = await start(t);
  for (const [answer, status] of [
    [await post("/v1/assistants", {}), 404],
    [await get("/v1?a=b"), 404],
    [await get("/v1/embeddings"), 405],
  ]) {
    assert.deepEqual([answer.status, (await answer.json()).error.type], [status, "invalid_request_error"]);
  }
  assert.deepEqual(await (await get("/v10")).json(), { error: "Not Found" });
});
