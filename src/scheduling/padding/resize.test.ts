import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { flatten, payloadOf } from "../../tensor/payload.ts";
import { packStrings } from "../../tensor/strings.ts";
import { resize } from "./resize.ts";

const indices = (shape) =>
  shape.reduce(
    (all, size) => all.flatMap((index) => Array.from({ length: size }, (_, at) => [...index, at])),
    [[]],
  );

const ENCODERS = {
  INT32: (values) => Buffer.from(Int32Array.from(values).buffer),
  BYTES: (values) => packStrings(values.map(String)),
};

test("an element keeps its index, and a new index gets the fill, in any rank", () => {
  const axis = fc.tuple(fc.nat(3), fc.nat(3));
  const axes = fc.array(axis, { minLength: 1, maxLength: 4 });
  const property = fc.property(axes, fc.constantFrom("INT32", "BYTES"), (pairs, datatype) => {
    const [from, to] = [0, 1].map((side) => pairs.map((pair) => pair[side]));
    const encode = ENCODERS[datatype];
    const valueAt = (index) => (index.every((at, each) => at < from[each]) ? Number(index.join("")) : -7);
    const whole = encode(indices(from).map(valueAt));
    const data = payloadOf([whole.subarray(0, 3), whole.subarray(3)]);

    const resized = resize({ name: "X", datatype, shape: from, data }, to, encode([-7]));
    assert.deepEqual(resized.shape, to);
    assert.deepEqual(flatten(resized.data), encode(indices(to).map(valueAt)));
  });
  fc.assert(property, { numRuns: 1000 });
});

test("one row is cut without a copy", () => {
  const data = ENCODERS.INT32([1, 2, 3, 4, 5, 6]);
  const cut = resize({ name: "Y", datatype: "INT32", shape: [1, 3, 2], data }, [1, 2, 2]);
  assert.equal(cut.data.buffer, data.buffer);
});

test("a huge shape without elements costs nothing", () => {
  const empty = { name: "X", datatype: "INT32", shape: [1, 2 ** 40, 0, 1], data: Buffer.alloc(0) };
  assert.equal(resize(empty, [1, 2 ** 40, 0, 2], Buffer.alloc(4)).data.length, 0);
});
