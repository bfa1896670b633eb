import assert from "node:assert/strict";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import { decodeTensor, encodeParameters, encodeTensor } from "./convert.ts";

const through = (given, declared) =>
  decodeTensor("input", encodeTensor("input", "x", given, declared), declared?.datatype);

test("plain values become each datatype's array, with its extremes intact", () => {
  const cases = {
    BOOL: [[true, false], Uint8Array.of(1, 0)],
    UINT8: [[0, 255], Uint8Array.of(0, 255)],
    UINT16: [[0, 65535], Uint16Array.of(0, 65535)],
    UINT32: [[0, 2 ** 32 - 1], Uint32Array.of(0, 2 ** 32 - 1)],
    UINT64: [[1, 2n ** 64n - 1n], BigUint64Array.of(1n, 2n ** 64n - 1n)],
    INT8: [[-128, 127], Int8Array.of(-128, 127)],
    INT16: [[-32768, -0], Int16Array.of(-32768, 0)],
    INT32: [[-(2 ** 31), 1], Int32Array.of(-(2 ** 31), 1)],
    INT64: [[-1, -(2n ** 63n)], BigInt64Array.of(-1n, -(2n ** 63n))],
    FP16: [[0.1, 65504], Float32Array.of(0.0999755859375, 65504)],
    BF16: [[1.00390625, -2], Float32Array.of(1, -2)],
    FP32: [[0.1, Infinity], Float32Array.of(0.1, Infinity)],
    FP64: [[0.1, -0], Float64Array.of(0.1, -0)],
    STRING: [
      ["\ufeffa\0", "😀"],
      ["\ufeffa\0", "😀"],
    ],
    BYTES: [
      [Uint8Array.of(255), "a"],
      [Buffer.of(255), Buffer.from("a")],
    ],
  };
  for (const [datatype, [given, data]] of Object.entries(cases)) {
    const declared = { datatype, shape: [-1] };
    const tensor = through(given, declared);
    assert.deepEqual(tensor, { datatype, shape: [2], data });
    assert.deepEqual(through(tensor, declared), tensor, "what is received can be sent on");
  }
});

test("values show their datatype, a view sends only its part, and bytes are text only if they are UTF-8", () => {
  assert.deepEqual(through(Float32Array.of(1, 2, 3).subarray(1, 2)).data, Float32Array.of(2));
  const shown = [
    runInNewContext("new Int16Array(1)"),
    Buffer.of(1),
    true,
    "a",
    [Buffer.from("a")],
    [Buffer.of(255)],
  ];
  assert.deepEqual(
    shown.map((given) => through(given).datatype),
    ["INT16", "UINT8", "BOOL", "STRING", "STRING", "BYTES"],
  );
});

test("one open dimension follows from the count", () => {
  const shapeOf = (count, shape) => through(new Float32Array(count), { datatype: "FP32", shape }).shape;
  assert.deepEqual(shapeOf(12, [2, -1, 3]), [2, 2, 3]);
  assert.deepEqual(shapeOf(0, [0, -1]), [0, 0]);
  assert.deepEqual(shapeOf(0, [1, -1]), [1, 0]);
  assert.throws(() => shapeOf(7, [2, -1]), /7 elements, which do not fill the shape \[2,-1\]/);
  assert.throws(() => shapeOf(4, [-1, -1]), /needs a shape/);
});

test("nothing is wrapped, cut or guessed", () => {
  const refused = [
    [[1, 2], /does not show its datatype/],
    [null, /does not show its datatype/],
    [{ datatype: "INT8", data: [0, 128] }, /128 at index 1, which is no INT8/],
    [{ datatype: "INT32", data: Float32Array.of(1.5) }, /1.5 at index 0/],
    [{ datatype: "UINT64", data: [-1] }, /no UINT64/],
    [{ datatype: "INT64", data: [2 ** 53] }, /no INT64/],
    [{ datatype: "FP32", data: ["1"] }, /no FP32/],
    [{ datatype: "FP32", data: [[1]] }, /one flat list/],
    [{ datatype: "BOOL", data: [2] }, /no BOOL/],
    [{ datatype: "float", data: [] }, /Use one of FP32/],
    [{ data: "a", shape: [2] }, /1 elements, but its shape \[2\] needs 2/],
    [{ data: "a", shape: [-1, -1] }, /no list of sizes/],
  ];
  for (const [given, message] of refused)
    assert.throws(() => through(given), { code: "INVALID_ARG", message });
  const wire = encodeTensor("output", "y", Int32Array.of(1));
  assert.throws(() => decodeTensor("output", wire, "FP32"), /'y' is INT32, but was declared as 'FP32'/);
  for (const value of [null, {}, 2n ** 64n])
    assert.throws(() => encodeParameters({ value }), /parameter 'value'/);
});
