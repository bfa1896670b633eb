import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { viewOf } from "./characters.ts";
import { readPlainFloats } from "./plain-floats.ts";
import { decode, SEEDED } from "./testing/codec.ts";

/** The bytes that the fast reader makes of one element, if it takes it. */
function fast(element) {
  const [data, cursor] = [Buffer.alloc(4), { at: 0, index: 0 }];
  readPlainFloats(viewOf(Buffer.from(`${element},`.padEnd(100))), viewOf(data), cursor, 100, 1);
  assert.equal(cursor.at, cursor.index === 1 ? element.length + 1 : 0);
  return cursor.index === 1 ? data : undefined;
}

test("whatever it takes, the general reader takes too, and as the same value", () => {
  const element = fc.oneof(
    fc.stringMatching(/^ ?-?(0|[1-9]\d{0,9})(\.\d{1,30})?$/),
    fc.stringMatching(/^[-. 0-9e:/]{1,9}$/),
    // Halfway between two values, and near it.
    fc
      .tuple(
        fc.integer({ min: 2 ** 23, max: 2 ** 24 }),
        fc.constantFrom("5", "50000000000000001", "49999999999999999"),
      )
      .map((parts) => parts.join(".")),
  );
  const agrees = (text) => {
    const data = fast(text);
    if (data) assert.deepEqual(data, decode("FP32", 1, text));
  };
  fc.assert(fc.property(element, agrees), { ...SEEDED, numRuns: 20_000 });
});

test("it takes what Python and JavaScript usually write, and nothing malformed", () => {
  for (const text of ["0", "-0", "255", " 0.5", "-0.00012345678901234567", "12345678.0"]) {
    assert.equal(fast(text).readFloatLE(), Math.fround(Number(text)));
  }
  for (const text of ["01", "1.", ".5", "-", "1.2.3", "--1", "1 ", "1e3"])
    assert.equal(fast(text), undefined);
});

test("more elements than the shape has are refused, not written", () => {
  assert.throws(() => decode("FP32", 3, `[${new Array(100).fill(1.5)}]`), /its data has more/);
});
