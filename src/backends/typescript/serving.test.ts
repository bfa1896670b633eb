import assert from "node:assert/strict";
import { after, test } from "node:test";
import { collect, connect, emptyServer, textModel, until } from "../../library/testing/built.ts";

const { server, log, load, say } = await emptyServer({ ports: { http: 0, grpc: 0, metrics: 0 } });
const client = await connect(server.addresses.grpc);
after(async () => {
  await client.close();
  await server.close();
});

const page = async (port, path) => (await fetch(`http://${server.addresses[port]}${path}`)).text();
const logged = (text) => until(() => log().includes(text));
const words = (responses) => responses.map(({ outputs }) => outputs.y.data[0]);

await Promise.all([
  load(
    "plain",
    textModel(
      `initialize: ({ metrics }) => ({ ready: true, counter: metrics.counter("seen_total", "Seen"), gauge: metrics.gauge("level", "Level"), sizes: metrics.histogram("size", "Size", [1, 10]) }),
      isReady: (state) => state.ready,
      async execute({ x }, { state, id, parameters, responseParameters, signal, models, log }) {
        const [order, argument] = x.data;
        if (order === "throw") throw new RangeError("outer", { cause: new Error("inner") });
        if (order === "refuse") throw new StatusError("INVALID_ARG", "not that");
        if (order === "misfit") return { y: [1] };
        if (order === "forget") return;
        if (order === "ready") state.ready = argument === "yes";
        if (order === "count") { state.counter.increment(2, { kind: 'a"b' }); state.gauge.set(-1.5); state.sizes.observe(5); }
        if (order === "uncount") state.counter.increment(-1);
        if (order === "wait") { log.info("waiting"); await sleep(600_000, 0, { signal }).finally(() => log.info("woken")); }
        if (order === "call") return (await models.infer(argument, { x: x.data.slice(2) })).outputs;
        Object.assign(responseParameters, parameters);
        return { y: id || order, undeclared: 1 };
      }`,
      'import { setTimeout as sleep } from "node:timers/promises";',
    ),
  ),
  load(
    "streams",
    textModel(
      `initialize: ({ log }) => log, finalize: (log) => log.info("streams finalized"),
      async *stream({ x }, { models, log, id }) {
        const [order] = x.data;
        try {
          if (order === "relay") for await (const { outputs } of models.stream("streams", { x: x.data.slice(1) }, { id: id + " inner" })) yield outputs;
          else if (order === "endless") for (made = 0; ; made++) yield { y: String(made).padEnd(65536) };
          else if (order === "made") yield { y: String(made) };
          else for (const y of x.data) { if (y === "throw") throw new Error("midway"); if (y === "hang") await new Promise(() => {}); yield { y }; }
        } finally { log.info("ended " + id + "."); }
      }`,
      "let made = 0;",
    ),
  ),
  load("batches", {
    "config.pbtxt": "dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 60000000 }",
    "1/model.ts": textModel(`maxBatchSize: 4,
      executeBatch(requests) {
        if (requests[0].inputs.x.data[0] === "short") return [];
        return requests.map(({ inputs: { x } }) => x.data[0] === "bad" ? new StatusError("INVALID_ARG", "bad") : { y: x.data.map((each) => each + requests.length) });
      }`),
  }),
  load(
    "keeper",
    `let kept; export default {
      inputs: { x: { datatype: "FP32", dims: [-1] }, extra: { datatype: "BYTES", dims: [1], optional: true } },
      outputs: { first: { datatype: "FP32", dims: [-1] }, size: { datatype: "INT64", dims: [1] } }, maxBatchSize: 2,
      execute: ({ x, extra }) => ({ first: (kept ??= x), size: extra?.data[0].length ?? -1 }),
    };`,
  ),
  load("reuser", {
    "config.pbtxt": "dynamic_batching { preferred_batch_size: 3 max_queue_delay_microseconds: 60000000 }",
    "1/model.ts": `const port = { datatype: "INT32", dims: [1] }, y = new Int32Array(1);
      export default { inputs: { x: port }, outputs: { y: port }, maxBatchSize: 3,
        execute({ x: { data: [x] } }) { if (x === 0) throw "zero"; y[0] = x; return x < 0 ? Promise.resolve({ y }) : { y }; },
      };`,
  }),
  load(
    "overlaps",
    textModel(
      `concurrency: 2,
      execute({ x: { data: [order] } }, { signal, log }) {
        if (order === "now") return { y: String(waiting) };
        waiting++;
        log.info(order + " waits.");
        return sleep(600_000, 0, { signal }).finally(() => waiting--);
      }`,
      'import { setTimeout as sleep } from "node:timers/promises"; let waiting = 0;',
    ),
  ),
  load("sequences", {
    "config.pbtxt": "sequence_batching {}",
    "1/model.ts": textModel("execute: (_, { sequence }) => ({ y: JSON.stringify(sequence) })"),
  }),
]);

test("the declaration becomes the configuration", async () => {
  const config = JSON.parse(await page("http", "/v2/models/keeper/config"));
  assert.deepEqual(
    [config.backend, config.max_batch_size, "dynamic_batching" in config],
    ["typescript", 2, true],
  );
  assert.deepEqual(
    config.input.map(({ name, data_type, dims, optional }) => [name, data_type, dims, optional]),
    [
      ["x", "TYPE_FP32", [-1], false],
      ["extra", "TYPE_STRING", [1], true],
    ],
  );
});

test("an input that the model keeps outlives its shared memory, and the caller's array is its own at once", async () => {
  const data = new Float32Array(100_000);
  const sent = [1, 2, 3].map((value) =>
    server.infer("keeper", { x: { shape: [1, data.length], data: data.fill(value) } }),
  );
  await Promise.all(sent);
  const extra = { shape: [1, 1], data: [Uint8Array.of(255, 0, 254)] };
  const { outputs } = await server.infer("keeper", { x: { shape: [1, data.length], data }, extra });
  assert.ok(outputs.first.data.length === data.length && outputs.first.data.every((value) => value === 1));
  assert.deepEqual(outputs.size, { datatype: "INT64", shape: [1, 1], data: BigInt64Array.of(3n) });
});

test("a batch runs as one, and an error in its result fails one request", async () => {
  const send = (...data) => server.infer("batches", { x: { shape: [data.length, 1], data } });
  const [one, bad, two] = await Promise.allSettled([send("a"), send("bad"), send("b", "c")]);
  assert.deepEqual(one.value.outputs.y.data, ["a3"]);
  assert.equal(bad.reason.code, "INVALID_ARG");
  assert.deepEqual(two.value.outputs.y, { datatype: "STRING", shape: [2, 1], data: ["b3", "c3"] });
  await assert.rejects(send("short", "", "", ""), /gave 0 results for 1 requests/);
});

test("calls that wait overlap, up to the model's concurrency", async () => {
  const now = async () => (await server.infer("overlaps", { x: "now" })).outputs.y.data[0];
  const begin = async (x) => {
    const stop = new AbortController();
    const ended = assert.rejects(server.infer("overlaps", { x }, { signal: stop.signal }));
    await logged(`${x} waits.`);
    return () => {
      stop.abort();
      return ended;
    };
  };
  const endFirst = await begin("first");
  assert.equal(await now(), "1");
  const endSecond = await begin("second");
  const third = now();
  await server.isReady("plain");
  await endFirst();
  assert.equal(await third, "1");
  await endSecond();
});

test("execute takes a batch in turn, may reuse its array, and has its phases timed", async () => {
  const send = (x) =>
    server.infer("reuser", { x: { shape: [1, 1], data: Int32Array.of(x) } }).then(
      ({ outputs }) => outputs.y.data[0],
      ({ message }) => (message.endsWith("zero") ? 0 : message),
    );
  const batches = [
    [1, 2, 3],
    [1, -2, 3],
    [-1, 0, -3],
  ];
  for (const batch of batches) assert.deepEqual(await Promise.all(batch.map(send)), batch);
  const [stats] = JSON.parse(await page("http", "/v2/models/reuser/stats")).model_stats;
  assert.equal(stats.execution_count, batches.length);
  for (const phase of ["input", "infer", "output"])
    assert.ok(stats.inference_stats[`compute_${phase}`].ns > 0, phase);
});

test("a fault names the model's own lines and nothing of the server, and is logged; a refusal is not", async () => {
  const error = await say("plain", "throw").catch((thrown) => thrown);
  assert.equal(error.code, "INTERNAL");
  assert.match(error.message, /RangeError: outer\n.*plain\/1\/model\.ts:7:\d+\)\ncaused by Error: inner/);
  assert.doesNotMatch(error.message, /dist|node:/);
  await assert.rejects(say("plain", "refuse"), { code: "INVALID_ARG", message: "not that" });
  await assert.rejects(say("plain", "misfit"), {
    code: "INTERNAL",
    message: /output 'y' holds 1 at index 0/,
  });
  await assert.rejects(say("plain", "forget"), /gave undefined in place of an object/);
  await assert.rejects(say("plain", [Uint8Array.of(255)]), { code: "INVALID_ARG", message: /not UTF-8/ });
  assert.ok(log().includes("RangeError: outer") && !log().includes("not that"));
});

test("a model calls others, hears their errors, and cannot wait for itself", async () => {
  await assert.rejects(say("plain", ["call", "absent"]), /absent/);
  await assert.rejects(say("plain", ["call", "plain", "a"]), /would wait for ever/);
  assert.deepEqual(words(await collect(server.stream("streams", { x: ["relay", "a", "b"] }))), ["a", "b"]);
});

test("a model judges its own readiness", async () => {
  await say("plain", ["ready", "no"]);
  assert.equal(await server.isReady("plain"), false);
  await say("plain", ["ready", "yes"]);
  assert.equal(await server.isReady("plain"), true);
});

for (const [name, via] of Object.entries({ server, client })) {
  test(`${name}: ids, parameters and sequences reach the model`, async () => {
    const parameters = { on: true, whole: 3, half: 0.5, huge: 2n ** 63n, text: "é" };
    const result = await via.infer("plain", { x: "" }, { id: "mine", parameters });
    assert.deepEqual([result.outputs.y.data, result.parameters], [["mine"], parameters]);
    for (const id of [5, "5"]) {
      const sequence = { id, start: true, end: true };
      assert.deepEqual(
        JSON.parse((await via.infer("sequences", { x: "" }, { sequence })).outputs.y.data),
        sequence,
      );
    }
  });

  test(`${name}: an abort throws its reason and reaches the model`, async () => {
    const before = log().length;
    const stop = new AbortController();
    const waiting = via.infer("plain", { x: "wait" }, { signal: stop.signal });
    await until(() => log().includes("waiting", before));
    stop.abort(new Error("enough"));
    await assert.rejects(waiting, /enough/);
    await until(() => log().includes("woken", before));
    await assert.rejects(via.infer("plain", { x: "" }, { signal: stop.signal }), /enough/);
  });

  test(`${name}: a stream may be empty, and its error comes after its responses`, async () => {
    assert.deepEqual(await collect(via.stream("streams", { x: [] })), []);
    assert.deepEqual(words(await collect(via.stream("plain", { x: "one" }))), ["one"]);
    const seen = [];
    const read = async () => {
      for await (const response of via.stream("streams", { x: ["a", "b", "throw"] })) seen.push(response);
    };
    await assert.rejects(read, { code: "INTERNAL", message: /midway/ });
    assert.deepEqual(words(seen), ["a", "b"]);
    await assert.rejects(via.infer("streams", { x: "" }), /decoupled/);
  });

  test(`${name}: a slow reader holds up a chain of streams, and leaving ends them all`, async () => {
    const made = async () => Number(words(await collect(server.stream("streams", { x: "made" })))[0]);
    let expected = 0;
    let held;
    for await (const { outputs } of via.stream("streams", { x: ["relay", "endless"] }, { id: name })) {
      assert.equal(Number(outputs.y.data[0]), expected++);
      if (held === undefined) {
        // A generator that runs makes a response in each turn of its worker, and so between any two questions.
        for (let still = 0; still < 50; ) {
          const now = await made();
          assert.ok(now < 5000, "the model was never held up");
          still = now === held ? still + 1 : 0;
          held = now;
        }
      }
      if (expected > held + 100) break;
    }
    await logged(`ended ${name}.`);
    await logged(`ended ${name} inner.`);
  });
}

test("custom metrics are on the page until the model is unloaded", async () => {
  await say("plain", "count");
  await assert.rejects(say("plain", "uncount"), /counter 'seen_total' cannot take -1/);
  const lines = (await page("metrics", "/metrics")).split("\n");
  for (const line of ['seen_total{kind="a\\"b"} 2', "level -1.5", 'size_bucket{le="10"} 1']) {
    assert.ok(lines.includes(line), line);
  }
  await server.unload("plain");
  await until(async () => !(await page("metrics", "/metrics")).includes("seen_total"));
});

test("a cancelled generator that never wakes does not hold up an unload", async () => {
  for await (const _ of server.stream("streams", { x: ["a", "hang"] })) break;
  await server.unload("streams");
  await logged("streams finalized");
});
