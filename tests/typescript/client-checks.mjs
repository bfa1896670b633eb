// The client against the server at argv[2], whose models test_client.py writes.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { connect } from "despina";

const client = await connect(process.argv[2]);
after(() => client.close());

const VALUES = {
  BOOL: Uint8Array.of(1, 0),
  UINT8: Uint8Array.of(0, 255),
  UINT16: Uint16Array.of(0, 65535),
  UINT32: Uint32Array.of(0, 2 ** 32 - 1),
  UINT64: BigUint64Array.of(0n, 2n ** 64n - 1n),
  INT8: Int8Array.of(-128, 127),
  INT16: Int16Array.of(-32768, 1),
  INT32: Int32Array.of(-(2 ** 31), 1),
  INT64: BigInt64Array.of(-(2n ** 63n), 1n),
  FP16: Float32Array.of(-0.5, 65504),
  FP32: Float32Array.of(0.1, Infinity),
  FP64: Float64Array.of(0.1, -0),
  STRING: ["", "Despina 🌙"],
};

test("every datatype comes back as it went", async () => {
  const tensors = Object.entries(VALUES).map(([datatype, data]) => [
    datatype,
    { datatype, shape: [2], data },
  ]);
  const inputs = Object.fromEntries(tensors);
  assert.deepEqual((await client.infer("echo", inputs)).outputs, inputs);
});

test("binary data and 16 MiB of floats arrive whole, and only what was asked for", async () => {
  const inputs = {
    FP32: Float32Array.from({ length: 2 ** 22 }, (_, at) => at),
    STRING: [Buffer.of(255, 0, 1)],
    INT8: Int8Array.of(1),
  };
  const { outputs } = await client.infer("echo", inputs, {
    version: 1,
    outputs: { FP32: "FP32", STRING: "BYTES" },
  });
  assert.deepEqual(Object.keys(outputs).sort(), ["FP32", "STRING"]);
  assert.deepEqual([outputs.FP32.data, outputs.STRING.data], [inputs.FP32, inputs.STRING]);
});

test("the model sees the id, the parameters and the sequence", async () => {
  const parameters = { on: true, whole: -3, text: "é" };
  const sequence = { id: "talk", start: true, end: true };
  const { outputs } = await client.infer("mirror", { x: "" }, { id: "mine", parameters, sequence });
  assert.deepEqual(JSON.parse(outputs.y.data[0]), ["mine", parameters, "talk", 3]);
});

test("a stream yields each response, then its error, and can be left", async () => {
  const read = async (count, seen, limit = Infinity) => {
    for await (const { outputs, parameters } of client.stream("count", { n: Int32Array.of(count) })) {
      assert.deepEqual(parameters, {});
      if (seen.push(outputs.i.data[0]) === limit) break;
    }
    return seen;
  };
  assert.deepEqual(await Promise.all([read(3, []), read(0, [])]), [[0, 1, 2], []]);
  const beforeError = [];
  await assert.rejects(read(-2, beforeError), { code: "INVALID_ARG", message: /négative/ });
  assert.deepEqual(beforeError, [0, 1]);
  assert.deepEqual(await read(2 ** 30, [], 2), [0, 1]);
  // The one instance is free again only if the model saw the cancellation.
  assert.deepEqual(await read(1, []), [0]);
});

test("refusals keep their code and their words", async () => {
  await assert.rejects(client.infer("absent", {}), {
    name: "StatusError",
    message: /unknown model: 'absent'/,
  });
  await assert.rejects(client.infer("echo", { FP32: Int8Array.of(1) }), { code: "INVALID_ARG" });
  await assert.rejects(client.infer("count", { n: Int32Array.of(1) }), /decoupled/);
  await assert.rejects(client.stream("absent", {}).next(), { name: "StatusError", message: /'absent'/ });
});

test("models load and unload", async () => {
  assert.deepEqual([await client.isReady(), await client.isReady("echo")], [true, true]);
  await client.unload("echo");
  assert.equal(await client.isReady("echo"), false);
  await client.load("echo");
  assert.equal(await client.isReady("echo"), true);
  await assert.rejects(client.load("absent"), /absent/);
});
