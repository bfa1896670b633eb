import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { SLICE_BYTES } from "../../base/steps.ts";
import { DATATYPES } from "../datatype.ts";
import { bfloatToFloat, halfToFloat } from "../float16.ts";
import { packStrings } from "../strings.ts";
import { bytesOf, decode, finish, reading, SEEDED } from "./testing/codec.ts";

const float32 = (bits) => new Float32Array(Uint32Array.of(bits).buffer)[0];

test("an FP64 element is the double that JSON.parse gives", () => {
  const literal = fc.stringMatching(/^-?(0|[1-9]\d{0,24})(\.\d{1,30})?([eE][+-]?[012]?[0-7]?\d)?$/);
  fc.assert(
    fc.property(fc.array(literal), (texts) => {
      assert.deepEqual(decode("FP64", texts.length, `[${texts}]`), bytesOf(Float64Array.from(texts, Number)));
    }),
    SEEDED,
  );
});

for (const [datatype, widen, greatest] of [
  ["FP32", float32, 0x7f7fffff],
  ["FP16", halfToFloat, 0x7bff],
  ["BF16", bfloatToFloat, 0x7f7f],
]) {
  test(`${datatype} rounds the digits once, even a hair from halfway between two values`, () => {
    const read = (text) => {
      const data = decode(datatype, 1, text);
      return data.readUIntLE(0, data.length);
    };
    fc.assert(
      fc.property(fc.nat(greatest - 1), (bits) => {
        // Halfway, exactly, in units of 10^-150.
        const halfway = BigInt((widen(bits) + widen(bits + 1)) * 2 ** 149) * 5n ** 150n;
        assert.deepEqual(
          [halfway - 1n, halfway, halfway + 1n].map((digits) => read(`${digits}e-150`)),
          [bits, bits + (bits % 2), bits + 1],
        );
        assert.equal(read(`${widen(bits)}`), bits);
      }),
      SEEDED,
    );
    assert.throws(() => read(`${widen(greatest) * 1.01}`), /within the range/);
    assert.deepEqual([read("1e-400"), read(`0.${"0".repeat(400)}1e401`)], [0, read("1")]);
    assert.deepEqual(
      ["NaN", "Infinity", "-Inf", "-0"].map((text) => widen(read(text))),
      [Number.NaN, Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY, -0],
    );
  });
}

test("an integer must be whole and within its type, however it is written", () => {
  for (const datatype of DATATYPES.filter((name) => name.includes("INT"))) {
    const bits = BigInt(datatype.replace(/\D+/, ""));
    const least = datatype.startsWith("U") ? 0n : -(2n ** (bits - 1n));
    const greatest = least + 2n ** bits - 1n;
    assert.deepEqual(
      decode(datatype, 3, `[${least}.0,${greatest}0e-1,1e2]`),
      decode(datatype, 3, `[${least},${greatest},100]`),
    );
    for (const text of [
      least - 1n,
      greatest + 1n,
      "1.5",
      "1e-400",
      "1e999999",
      "NaN",
      "Inf",
      '"1"',
      "true",
    ]) {
      assert.throws(() => decode(datatype, 2, `[0,${text}]`), {
        message: new RegExp(`element 1 of input 'X' is .* from ${least} to ${greatest}$`),
      });
    }
  }
});

test("strings read as JSON.parse reads them, escaped or not", () => {
  const escapeAll = (text) =>
    text.replace(/[^ -~]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, 0)}`);
  const unit = fc.oneof(
    fc.constantFrom(...'"\\/\b\n[],}', "\ud800", "\udc00"),
    fc.string({ unit: "binary" }),
  );
  fc.assert(
    fc.property(fc.array(fc.string({ unit })), (strings) => {
      const text = JSON.stringify(strings);
      for (const form of [text, escapeAll(text)]) {
        assert.deepEqual(decode("BYTES", strings.length, form), packStrings(strings));
      }
    }),
    SEEDED,
  );
});

test("text of any kind is read as JSON.parse reads it, or refused", () => {
  const token = fc.constantFrom(...'[[]],,, "\\-.e}01', '"a"', "12", "true", "\\u00");
  const kinds = { FP64: "number", BYTES: "string", BOOL: "boolean" };
  const pack = {
    FP64: (values) => bytesOf(Float64Array.from(values)),
    BYTES: packStrings,
    BOOL: (values) => Buffer.from(values.map(Number)),
  };
  fc.assert(
    fc.property(fc.string({ unit: token, maxLength: 7 }), (inner) => {
      const text = `[${inner}]`;
      let values;
      try {
        values = JSON.parse(text).flat(Number.POSITIVE_INFINITY);
      } catch {}
      for (const [datatype, kind] of Object.entries(kinds)) {
        for (const count of [0, 1, 2, 3]) {
          const fits = (value) => typeof value === kind && (kind !== "number" || Number.isFinite(value));
          if (values?.length === count && values.every(fits)) {
            assert.deepEqual(decode(datatype, count, text), pack[datatype](values));
          } else assert.throws(() => decode(datatype, count, text), { code: "INVALID_ARG" });
        }
      }
    }),
    { ...SEEDED, numRuns: 1000 },
  );
});

test("a shape that the text cannot fill reserves nothing, and nesting has a bound", () => {
  assert.throws(() => decode("FP32", 1e9, "[1,2]", { allocate: assert.fail }), /1000000000 elements.* has 2/);
  assert.throws(() => decode("FP32", 1, "[1,2]"), /1 elements.* has more/);
  const nest = (depth) => `${"[".repeat(depth)}1${"]".repeat(depth)}`;
  assert.deepEqual([...decode("INT8", 1, nest(100))], [1]);
  assert.throws(() => decode("INT8", 1, nest(101)), /nesting depth exceeds/);
});

test("long data is read in slices, wherever they cut it", () => {
  const numbers = Array.from({ length: SLICE_BYTES }, (_, index) => index);
  const read = finish(reading("INT32", numbers.length, JSON.stringify(numbers)));
  assert.ok(read.yields >= 4 && read.value.equals(bytesOf(Int32Array.from(numbers))));
  for (let shift = 0; shift < 6; shift++) {
    const strings = ["a".repeat(shift) + '" ],\\'.repeat(SLICE_BYTES / 2), "b"];
    const { value, yields } = finish(reading("BYTES", 2, JSON.stringify(strings)));
    assert.ok(yields >= 4 && value.equals(packStrings(strings)));
  }
});
