import assert from "node:assert/strict";
import { test } from "node:test";
import { bfloatToFloat, floatToBfloat, floatToHalf, halfToFloat } from "./float16.ts";

test("known bit patterns have their values", () => {
  const halves = [0x3c00, 0xc000, 0x7bff, 0x0001, 0x8000, 0xfc00, 0x7e00];
  assert.deepEqual(halves.map(halfToFloat), [1, -2, 65504, 2 ** -24, -0, -Infinity, NaN]);
  for (let bits = 0; bits <= 0xffff; bits++) {
    assert.equal(bfloatToFloat(bits), new Float32Array(Uint32Array.of(bits << 16).buffer)[0]);
  }
});

for (const { name, widen, narrow, infinity } of [
  { name: "FP16", widen: halfToFloat, narrow: floatToHalf, infinity: 0x7c00 },
  { name: "BF16", widen: bfloatToFloat, narrow: floatToBfloat, infinity: 0x7f80 },
]) {
  test(`${name} rounds to the nearest value, and a tie to the even one`, () => {
    for (let bits = 0; bits < infinity; bits++) {
      const value = widen(bits);
      const step = bits + 1 < infinity ? widen(bits + 1) - value : value - widen(bits - 1);
      const tie = value + step / 2;
      const found = [value, -value, tie * (1 - 2 ** -50), tie, tie * (1 + 2 ** -50)].map(narrow);
      assert.equal(found.join(), [bits, bits | 0x8000, bits, bits + (bits & 1), bits + 1].join());
    }
    assert.deepEqual([1e300, -Infinity, 1e-300].map(narrow), [infinity, infinity | 0x8000, 0]);
    assert.equal(widen(narrow(NaN)), NaN);
  });
}
