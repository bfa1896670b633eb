import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { SLICE_BYTES } from "../../base/steps.ts";
import { DATATYPES, ELEMENT_BYTES } from "../datatype.ts";
import { bfloatToFloat, halfToFloat } from "../float16.ts";
import { payloadOf } from "../payload.ts";
import { packStrings } from "../strings.ts";
import { bytesOf, decode, encode, finish, SEEDED, writing } from "./testing/codec.ts";

function assertRoundTrip(datatype, array) {
  const text = encode(datatype, bytesOf(array));
  assert.ok(decode(datatype, array.length, text).equals(bytesOf(array)));
  return text.toString();
}

test("integers are written exactly, and read back", () => {
  for (const datatype of DATATYPES.filter((name) => name.includes("INT"))) {
    const bits = 8 * ELEMENT_BYTES[datatype];
    const wrap = datatype.startsWith("U") ? BigInt.asUintN : BigInt.asIntN;
    const value = fc.tuple(fc.bigInt(), fc.integer({ min: 1, max: bits }));
    fc.assert(
      fc.property(fc.array(value), (pairs) => {
        const values = pairs.map(([big, width]) => wrap(width, big));
        const data = Buffer.concat(values.map((one) => bytesOf(BigInt64Array.of(one)).subarray(0, bits / 8)));
        assert.equal(`${encode(datatype, data)}`, `[${values}]`);
        assert.deepEqual(decode(datatype, values.length, `[${values}]`), data);
      }),
      { ...SEEDED, numRuns: 100 },
    );
  }
});

test("FP32 of every exponent reads back the same, also by way of a double", () => {
  const fractions = [0, 1, 0x7fffff, ...fc.sample(fc.nat(0x7fffff), SEEDED)];
  const fields = Array.from({ length: 255 }, (_, field) => field);
  const bits = fields.flatMap((field) => fractions.map((part) => (part << 31) | (field << 23) | part));
  const values = new Float32Array(Int32Array.from(bits).buffer);
  assert.deepEqual(Float32Array.from(JSON.parse(assertRoundTrip("FP32", values))), values);
});

test("every finite FP16 and BF16 reads back the same", () => {
  const all = Uint16Array.from({ length: 2 ** 16 }, (_, bits) => bits);
  for (const [datatype, widen] of Object.entries({ FP16: halfToFloat, BF16: bfloatToFloat })) {
    const finite = all.filter((bits) => Number.isFinite(widen(bits)));
    const parsed = JSON.parse(assertRoundTrip(datatype, finite));
    assert.deepEqual(Float32Array.from(parsed), Float32Array.from(finite, widen));
  }
});

test("FP64 reads back the same", () => {
  fc.assert(
    fc.property(fc.float64Array({ noNaN: true }), (values) => void assertRoundTrip("FP64", values)),
    SEEDED,
  );
});

test("floats are short, keep their point, and spell NaN and Infinity as Python does", () => {
  const text = "[0.1,-2.0,0.0,-0.0,1000000.0,0.00025,1.5e-7,NaN,Infinity,-Infinity]";
  const values = text.slice(1, -1).split(",").map(Number);
  assert.equal(`${encode("FP32", bytesOf(Float32Array.from(values)))}`, text);
  assert.equal(`${encode("FP64", bytesOf(Float64Array.from(values)))}`, text);
  assert.equal(`${encode("BOOL", Buffer.of(0, 1, 2))}`, "[false,true,true]");
});

test("strings are written as JSON.stringify writes them, and any bytes read back", () => {
  fc.assert(
    fc.property(fc.array(fc.string({ unit: "binary" })), fc.array(fc.uint8Array()), (texts, blobs) => {
      assert.equal(`${encode("BYTES", packStrings(texts))}`, JSON.stringify(texts));
      assert.deepEqual(
        decode("BYTES", blobs.length, encode("BYTES", packStrings(blobs))),
        packStrings(blobs),
      );
    }),
    SEEDED,
  );
});

test("long data is written in slices, from pieces that cut its elements", () => {
  const numbers = Array.from({ length: SLICE_BYTES }, (_, index) => index);
  const strings = ["\0é".repeat(SLICE_BYTES), ""];
  for (const [datatype, values, data] of [
    ["INT32", numbers, bytesOf(Int32Array.from(numbers))],
    ["BYTES", strings, packStrings(strings)],
  ]) {
    const { value, yields } = finish(writing(datatype, payloadOf([data.subarray(0, 3), data.subarray(3)])));
    assert.ok(yields >= 4 && `${value}` === JSON.stringify(values));
  }
});
