import assert from "node:assert/strict";
import { test } from "node:test";
import { paddingOf, paddingProblems } from "./padding.ts";
import { filled, tensorSpec, X_TO_Y } from "./testing/configs.ts";

const BATCHES = "max_batch_size: 4 dynamic_batching { }";
const GOOD = { "despina.pad.X": "0", "despina.trim.Y": "X" };

function configWith(parameters, ports = X_TO_Y, batching = BATCHES) {
  const entries = Object.entries(parameters).map(
    ([key, value]) => `parameters { key: "${key}" value { string_value: "${value}" } }`,
  );
  return filled(`${ports} ${batching} ${entries.join(" ")}`);
}

test("a model pads only if it says so", () => {
  const others = {
    pad: "0",
    pad_token: "0",
    "despina.execute_timeout_secs": "1",
    "despina.matryoshka": "true",
  };
  assert.equal(paddingOf(configWith(others)), undefined);
});

test("an output's variable axes pair up with those of the inputs that it lists, as the model sees them", () => {
  const ports =
    tensorSpec("input", "X", "dims: [-1, 1] reshape { shape: [1, -1] }") +
    tensorSpec("output", "Y", "dims: [2, -1, -1, -1]") +
    tensorSpec("output", "Z");
  const { cuts } = paddingOf(configWith({ ...GOOD, "despina.trim.Y": "X, X", "despina.trim.Z": "" }, ports));
  assert.deepEqual(Object.fromEntries(cuts), {
    Y: [2, 3].map((axis) => ({ axis, input: "X", inputAxis: 2 })),
    Z: [],
  });
});

test("the value to pad with is read in the input's type", () => {
  const fill = (type, text) =>
    paddingOf(configWith({ ...GOOD, "despina.pad.X": text }, X_TO_Y.replace("INT32", type)))
      .fills.get("X")
      .toString("hex");
  assert.equal(fill("INT16", " -2 "), "feff");
  assert.equal(fill("FP32", "-Infinity"), "000080ff");
  assert.equal(fill("FP16", "1"), "003c");
  assert.equal(fill("BOOL", "true"), "01");
  assert.equal(fill("STRING", "?"), "010000003f");
});

const Y = tensorSpec("output", "Y");
const MISTAKES = [
  [/needs 'dynamic_batching/, GOOD, X_TO_Y, "max_batch_size: 4"],
  [/max_batch_size above 1/, GOOD, X_TO_Y, "max_batch_size: 1 dynamic_batching { }"],
  [/no input is padded/, { "despina.max_padding_percent": "10" }],
  [/no input 'x'. It has 'X'/, { ...GOOD, "despina.pad.x": "0" }],
  [/no output 'y'. It has 'Y'/, { ...GOOD, "despina.trim.y": "X" }],
  [/despina.trim.Y.*varies in length.*\('X'\), or to ""/, { "despina.pad.X": "0" }],
  [/'Z' must be an input that is padded.*'X'/, { ...GOOD, "despina.trim.Y": "Z" }],
  [/gives 2 length/, { ...GOOD, "despina.trim.Y": "X,X" }],
  [/not optional: none/, GOOD, tensorSpec("input", "X", "dims: -1 optional: true") + Y],
  [/Remove 'allow_ragged_batch'/, GOOD, tensorSpec("input", "X", "dims: -1 allow_ragged_batch: true") + Y],
  [/one size only/, GOOD, tensorSpec("input", "X", "dims: 4") + Y],
  ...["", "0.5", "zero", "0 1", "3000000000"].map((text) => [
    /is no INT32 value/,
    { ...GOOD, "despina.pad.X": text },
  ]),
  ...["91", "0.25", "-1", ""].map((text) => [
    /from 0 to 90/,
    { ...GOOD, "despina.max_padding_percent": text },
  ]),
];

test("each mistake is one problem that says what to do", () => {
  for (const [expected, ...given] of MISTAKES) {
    const config = configWith(...given);
    assert.equal(paddingProblems(config).length, 1, JSON.stringify(given));
    assert.throws(() => paddingOf(config), expected);
  }
});
