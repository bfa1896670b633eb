import assert from "node:assert/strict";
import { test } from "node:test";
import { floatToBfloat, floatToHalf } from "../tensor/float16.ts";
import { packStrings } from "../tensor/strings.ts";
import { compareAnswers, differenceIn } from "./compare.ts";
import { meanCosineOf } from "./measures.ts";
import { Tally } from "./tally.ts";
import { parseTolerance, parseTolerances, readTolerance } from "./tolerance.ts";

const tensor = (datatype, array, shape = [array.length]) => ({
  name: "Y",
  datatype,
  shape,
  data: Buffer.from(array.buffer),
});
const rows = (...all) => tensor("FP64", Float64Array.from(all.flat()), [all.length, all[0].length]);
const fp32 = (...values) => tensor("FP32", Float32Array.from(values));
const ids = (...values) => tensor("INT64", BigInt64Array.from(values));
const strings = (...all) => ({ name: "Y", datatype: "BYTES", shape: [all.length], data: packStrings(all) });
const compare = (tolerance, before, after, classified = []) =>
  compareAnswers([before].flat(), [after].flat(), () => parseTolerance(tolerance), classified);
const verdict = (...given) => differenceIn(compare(...given))?.what.replace("output 'Y' ", "");
const [NAN, INF] = [Number.NaN, Number.POSITIVE_INFINITY];

test("tolerances are read as people write them, and a doubtful one is refused", () => {
  for (const text of ["mean cosine 0.98", " Mean  Cosine of .98 ", "mean-cosine>=0.98", "mean_cos=0.98"])
    assert.deepEqual(parseTolerance(text), { meanCosine: 0.98 });
  assert.deepEqual(parseTolerance("1e+0 + 50%, cosine 0.9 and same top class"), {
    distance: { absolute: 1, relative: 0.5, rounding: false },
    cosine: 0.9,
    topClass: 1,
  });
  for (const text of [
    "cosine",
    "cosine 98",
    "cosine 0,98",
    "top class 101%",
    "top class 0.9",
    "1, 2",
    "any, 1",
    "1,",
  ])
    assert.equal(readTolerance(text), undefined, text);
  const { of, outputs } = parseTolerances(["cosine=0.5", "ids=any"], undefined);
  assert.deepEqual([of("other"), of("ids"), outputs], [{ cosine: 0.5 }, undefined, ["ids"]]);
  assert.throws(() => parseTolerances(["1", "2"], undefined), /two tolerances/);
});

test("rounding forgives the last bit and catches 1%, in every type and at every scale", () => {
  const values = [0.37, -1.42, 0.003, 1.9];
  for (const [datatype, Bits, toBits, scales] of [
    ["FP32", Uint32Array, (x) => new Uint32Array(Float32Array.of(x).buffer)[0], [1e-30, 1e-9, 1, 1e30]],
    ["FP16", Uint16Array, floatToHalf, [1e-4, 1, 1e4]],
    ["BF16", Uint16Array, floatToBfloat, [1e-30, 1, 1e30]],
  ]) {
    for (const scale of scales) {
      const of = (factor, bit) =>
        tensor(
          datatype,
          Bits.from(values, (x) => toBits(x * scale * factor) + bit),
        );
      assert.equal(verdict("rounding", of(1, 0), of(1, 1)), undefined, `${datatype} ${scale}`);
      assert.match(verdict("rounding", of(1, 0), of(1.01, 0)), /moved/, `${datatype} ${scale}`);
    }
  }
  assert.equal(verdict("rounding", fp32(1, 1e-8), fp32(1, -1e-8)), undefined);
  assert.match(
    verdict("rounding", rows([1e6, 1e6], [1e-6, 1e-6]), rows([1e6, 1e6], [1e-6, 1.01e-6])),
    /moved/,
  );
});

for (const [tolerance, before, after, what] of [
  ["rounding", fp32(-3.4e38, 2, -1e9, 5), fp32(-3.4e38, 5, -1e9, 2), "moved by up to 3"],
  ["rounding", fp32(-10_001, 4, -9999), fp32(-10_001.001, 4.04, -9999), "moved by up to 0.04"],
  ["rounding", rows([1.7e9, 0]), rows([1.7e9, 1]), "moved by up to 1"],
  ["rounding", fp32(-1e9, 4, 1e-7), fp32(-1e9, 4, -1e-7), undefined],
  ["rounding", fp32(3e6, 2e5, 0.1), fp32(3e6, 2e5, -0.1), undefined],
  ["rounding", ids(2n ** 62n), ids(2n ** 62n + 1n), "moved by up to 1"],
  ["cosine 1", rows([1e-200, 3e-200], [1e200, 3e200]), rows([1e-200, 3e-200], [2e200, 6e200]), undefined],
  ["cosine 0.9", rows([1, 0], [1, 0]), rows([1, 0], [1, 1]), "has a cosine as low as 0.707106"],
  ["cosine 0.9", rows([0, -0]), rows([-0, 0]), undefined],
  ["cosine 0.9", rows([1, 2]), rows([0, 0]), "has a cosine as low as 0"],
  ["cosine 0.9", rows([1, -INF, NAN]), rows([2, -INF, NAN]), undefined],
  ["mean cosine 0.1", rows([1, 2]), rows([1, NAN]), "changed to or from NaN or infinity"],
  ["top class", rows([1, INF]), rows([1, -INF]), "changed to or from NaN or infinity"],
  ["cosine 0.9", rows([1], [2]), rows([2], [4]), "moved by up to 2"],
  ["cosine 0.9", ids(1000n, 2000n), ids(1000n, 2001n), "moved by up to 1"],
  ["top class", strings("a"), strings("b"), "changed"],
  ["top class", rows([1, 5, 2]), rows([3, 4, 0]), undefined],
  ["top class", rows([NAN, 5, 5]), rows([NAN, 4, 5]), undefined],
  ["top class", rows([1, 5]), rows([0, 0]), "changed its top class"],
  ["cosine 1, top class, 0", rows([]), rows([]), undefined],
  ["0", tensor("BOOL", Uint8Array.of(1, 0)), tensor("BOOL", Uint8Array.of(255, 0)), undefined],
  ["9", tensor("BOOL", Uint8Array.of(1, 0)), tensor("BOOL", Uint8Array.of(1, 1)), "changed"],
]) {
  test(`with ${tolerance}, a ${before.datatype} output of [${before.shape}] ${what ?? "passes"}`, () => {
    assert.equal(verdict(tolerance, before, after), what);
  });
}

test("the worst element is one that is past the tolerance, with its place", () => {
  const same = rows([1, 1], [1, 1]);
  const measures = compare("1%", [same, rows([1000, 1], [1, 1])], [same, rows([1005, 1], [2, 1])]).get("Y");
  assert.deepEqual(measures.worst, { distance: 1, index: [1, 0], response: 1, before: 1, after: 2 });
  assert.equal(measures.maxDistance, 5);
  const long = (word) => strings(`${"é".repeat(500)}${word}`);
  assert.match(compare("0", long("old"), long("new")).get("Y").worst.after, /^\.\.\.é+new$/);
});

test("bytes that are the same measure as equal values do", () => {
  const of = (zero) => rows([1, 2], [zero, 0], [NAN, -INF], [0, 3]);
  assert.deepEqual(compare("0", of(0), of(0)), compare("0", of(0), of(-0)));
});

test("classes are compared by value", () => {
  const before = strings("0.500001:3:cat", "0.499999:1:a:b", "0.000000:7");
  for (const [tolerance, after, what] of [
    ["rounding", ["0.500001:1:a:b", "0.499999:3:cat", "0.000001:9"], undefined],
    ["rounding", ["0.505001:3:cat", "0.499999:1:a:b", "0.000000:7"], "moved by up to 0.005"],
    ["rounding", ["0.500001:4:cat", "0.499999:1:a:b", "0.000000:7"], "changed its classes"],
    ["rounding", ["0.500001:3:dog", "0.499999:1:a:b", "0.000000:7"], "changed a label"],
    ["top class", ["0.900000:3:cat", "0.100000:2", "0.000000:7"], undefined],
    ["top class", ["0.500001:1:a:b", "0.499999:3:cat", "0.000000:7"], "changed its top class"],
    ["9", ["nan:3:cat", "0.499999:1:a:b", "0.000000:7"], "changed to or from NaN or infinity"],
  ])
    assert.equal(verdict(tolerance, before, strings(...after), ["Y"]), what, String(after));
  assert.equal(verdict("9", strings("1:2"), strings("2:2")), "changed");
});

test("a mean cosine and a share of top classes are judged over all requests", () => {
  function tallyOf(tolerance) {
    const tally = new Tally(() => parseTolerance(tolerance));
    const kept = rows([1, 0], [0, 0]);
    for (const after of [kept, kept, kept, rows([0, 1], [0, 0])])
      assert.equal(tally.add(compare(tolerance, kept, after)), undefined);
    return tally;
  }
  assert.equal(meanCosineOf(tallyOf("mean cosine 0.75").outputs.get("Y")), 0.75);
  assert.equal(tallyOf("mean cosine 0.75, top class 87.5%").failure, undefined);
  assert.equal(tallyOf("mean cosine 0.76").failure, "output 'Y' has a mean cosine of 0.75, under 0.76");
  assert.equal(tallyOf("top class 88%").failure, "output 'Y' kept its top class in only 7 of 8 rows");
});
