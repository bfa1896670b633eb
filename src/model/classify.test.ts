import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { payloadOf } from "../tensor/payload.ts";
import { unpackStrings } from "../tensor/strings.ts";
import { checkClassifiable, classify as inSteps, MAX_CLASSES } from "./classify.ts";

function classify(...given) {
  const steps = inSteps(...given);
  for (let step = steps.next(); ; step = steps.next()) if (step.done) return step.value;
}

function tensor(datatype, values, shape = [values.length]) {
  const bytes = Buffer.from(values.buffer);
  return { name: "Y", datatype, shape, data: payloadOf([bytes.subarray(0, 1), bytes.subarray(1)]) };
}

const strings = (result) => unpackStrings(result.data).map(String);
const ranked = (datatype, values) => strings(classify(tensor(datatype, values), 99, false, []));

test("each row of a batch is ranked, with the labels that there are", () => {
  const scores = tensor("FP32", Float32Array.of(0.5, 3, -1, 2.25, 1, 0, 7, -2), [2, 2, 2]);
  const result = classify(scores, 2, true, ["", "thalassa", "galatea"]);
  assert.deepEqual([result.name, result.datatype, result.shape], ["Y", "BYTES", [2, 2]]);
  assert.deepEqual(strings(result), [
    "3.000000:1:thalassa",
    "2.250000:3",
    "7.000000:2:galatea",
    "1.000000:0",
  ]);
  assert.deepEqual(strings(classify(scores, 1, false, [])), ["7.000000:6"]);
});

test("empty tensors and scalars keep a shape that fits", () => {
  assert.deepEqual(classify(tensor("INT8", Int8Array.of(), [0, 4]), 2, true, []).shape, [0, 2]);
  assert.deepEqual(classify(tensor("INT8", Int8Array.of(), [3, 0]), 2, true, []).shape, [3, 0]);
  assert.deepEqual(strings(classify(tensor("INT8", Int8Array.of(-5), []), 2, true, [])), ["-5:0"]);
});

test("64-bit integers are exact, and 16-bit floats are ranked by value", () => {
  assert.deepEqual(ranked("UINT64", BigUint64Array.of(2n ** 64n - 2n, 2n ** 64n - 1n)), [
    "18446744073709551615:1",
    "18446744073709551614:0",
  ]);
  assert.deepEqual(ranked("FP16", Uint16Array.of(0xc000, 0x3c00)), ["1.000000:1", "-2.000000:0"]);
  assert.deepEqual(ranked("BF16", Uint16Array.of(0xc000, 0x3f80)), ["1.000000:1", "-2.000000:0"]);
});

test("floats are written as C writes them, and NaN comes last", () => {
  const values = Float64Array.of(
    Number.NaN,
    Number.POSITIVE_INFINITY,
    1e22,
    3 / 128,
    1 / 128,
    -0,
    -5 / 128,
    Number.NEGATIVE_INFINITY,
  );
  assert.deepEqual(ranked("FP64", values), [
    "inf:1",
    "10000000000000000000000.000000:2",
    "0.023438:3",
    "0.007812:4",
    "-0.000000:5",
    "-0.039062:6",
    "-inf:7",
    "nan:0",
  ]);
});

test("the result is the start of a stable sort", () => {
  fc.assert(
    fc.property(
      fc.int8Array({ maxLength: 80, size: "max", min: -9, max: 9 }),
      fc.integer({ min: 1, max: 20 }),
      (values, count) => {
        const sorted = [...values.entries()]
          .sort((a, b) => b[1] - a[1])
          .map(([at, value]) => `${value}:${at}`);
        assert.deepEqual(strings(classify(tensor("INT8", values), count, false, [])), sorted.slice(0, count));
      },
    ),
    { seed: 1 },
  );
});

test("what is no number, or too many classes, is refused", () => {
  for (const datatype of ["BYTES", "BOOL"]) {
    assert.throws(() => checkClassifiable("Y", datatype), {
      code: "INVALID_ARG",
      message: new RegExp(`${datatype}.*'Y'`),
    });
  }
  const long = tensor("UINT8", new Uint8Array(MAX_CLASSES + 1));
  assert.throws(() => classify(long, MAX_CLASSES + 1, false, []), /too large/);
  assert.deepEqual(strings(classify(long, 1, false, [])), ["0:0"]);
});

test("a large tensor is ranked in many steps, however its rows and the count are shaped", () => {
  const values = Float32Array.from({ length: 500_000 }, (_, at) => at);
  for (const [shape, count] of [
    [[1, 500_000], 1],
    [[1, 500_000], 500_000],
    [[500_000, 1], 1],
  ]) {
    assert.ok([...inSteps(tensor("FP32", values, shape), count, true, [])].length > 100);
  }
});
