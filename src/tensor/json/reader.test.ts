import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { JsonReader, MAX_DEPTH, MAX_VALUES } from "./reader.ts";
import { SEEDED } from "./testing/codec.ts";

function parse(text) {
  const reader = new JsonReader(Buffer.from(text));
  const value = reader.value();
  reader.finish();
  return value;
}

function canonical(value) {
  return JSON.stringify(value, (_, part) => {
    if (part instanceof Map) return Object.fromEntries(part);
    return typeof part === "bigint" ? Number(part) : part;
  });
}

const documents = fc.jsonValue({ stringUnit: "binary", maxDepth: 4 });

test("a document reads as JSON.parse reads it, however it is spaced", () => {
  fc.assert(
    fc.property(documents, fc.constantFrom("", "\t", " \r\n"), (value, space) => {
      const text = JSON.stringify(value, null, space);
      assert.equal(canonical(parse(text)), canonical(JSON.parse(text)));
    }),
    SEEDED,
  );
});

test("a damaged document is refused exactly when JSON.parse refuses it", () => {
  const damage = fc.string({ unit: fc.constantFrom(...'{}[]",:\\ \n-+.019eEtu\0'), maxLength: 2 });
  fc.assert(
    fc.property(documents, fc.nat(), fc.nat(2), damage, (value, place, cut, inserted) => {
      const whole = JSON.stringify(value);
      const at = place % whole.length;
      const text = Buffer.from(whole.slice(0, at) + inserted + whole.slice(at + cut)).toString();
      let expected;
      try {
        expected = canonical(JSON.parse(text));
      } catch {
        assert.throws(() => parse(text), { code: "INVALID_ARG" });
        return;
      }
      assert.equal(canonical(parse(text)), expected);
    }),
    { ...SEEDED, numRuns: 2000 },
  );
});

test("an integer of 64 bits is exact, and differs from a double", () => {
  assert.deepEqual(parse("[1,1.0,1e0,-9223372036854775808,18446744073709551615,18446744073709551616]"), [
    1n,
    1,
    1,
    -(2n ** 63n),
    2n ** 64n - 1n,
    2 ** 64,
  ]);
});

test("depth and the number of values have bounds", () => {
  const nest = (depth) => "[".repeat(depth) + "]".repeat(depth);
  const list = (count) => `[${Array(count).fill("null")}]`;
  assert.equal(parse(nest(MAX_DEPTH)).length, 1);
  assert.throws(() => parse(nest(MAX_DEPTH + 1)), /nested more than 64/);
  assert.equal(parse(list(MAX_VALUES)).length, MAX_VALUES);
  assert.throws(() => parse(list(MAX_VALUES + 1)), /over 65536 values/);
});
