import assert from "node:assert/strict";
import { test } from "node:test";
import { create } from "@bufbuild/protobuf";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { compareAnswers, differenceIn } from "../../compare/compare.ts";
import { gateOf } from "../../config/gate.ts";
import { BLANK_REQUEST } from "../../contract/inference.ts";
import { ModelConfigSchema } from "../../generated/model_config_pb.ts";
import { Sample } from "./sample.ts";

function gate(settings, more = {}) {
  const entries = Object.entries(settings).map(([key, text]) => [
    key.startsWith("d") ? key : `despina.gate.${key}`,
    { stringValue: text },
  ]);
  return gateOf(
    create(ModelConfigSchema, {
      name: "m",
      output: [{ name: "Y" }],
      parameters: Object.fromEntries(entries),
      ...more,
    }),
  );
}

const output = (datatype, array) => ({
  name: "Y",
  datatype,
  shape: [array.length],
  data: Buffer.from(array.buffer),
});
const floats = (...values) => output("FP64", Float64Array.from(values));
const big = (value) => output("UINT64", BigUint64Array.of(value));
const text = (letter) => output("BYTES", Uint8Array.of(1, 0, 0, 0, letter.charCodeAt(0)));

for (const [tolerance, before, after, what] of [
  ["0.5", floats(1, Number.NaN, Infinity, 0), floats(1.5, Number.NaN, Infinity, -0), undefined],
  ["0.5", floats(1, 2), floats(1.75, 4), "moved by up to 2"],
  ["1e+0 + 25%", floats(-8), floats(-11), undefined],
  ["25%", floats(-8), floats(-11), "moved by up to 3"],
  ["1000%", floats(1), floats(Number.NaN), "changed to or from NaN or infinity"],
  ["0", big(2n ** 63n), big(2n ** 63n + 1n), "moved by up to 1"],
  ["0", output("FP16", Uint16Array.of(0x3c00)), output("FP16", Uint16Array.of(0x4000)), "moved by up to 1"],
  ["9", text("a"), text("b"), "changed"],
  ["9", floats(1), floats(1, 1), "changed its shape"],
  ["any", floats(1), floats(7, 7), undefined],
  ["any", floats(1), big(1n), "is UINT64, and was FP64"],
  ["any", floats(1), { ...floats(1), name: "Z" }, "is missing"],
]) {
  test(`with a tolerance of ${tolerance}, a ${before.datatype} output ${what ?? "passes"}`, () => {
    for (const settings of [{ tolerance }, { tolerance: "7", "tolerance.Y": tolerance }])
      assert.equal(
        differenceIn(compareAnswers([before], [after], gate(settings).toleranceOf))?.what,
        what && `output 'Y' ${what}`,
      );
  });
}

test("bad parameters are refused with the remedy", () => {
  assert.equal(gate({ "despina.matryoshka": "true", "despina.pad.X": "0" }), undefined);
  for (const tolerance of ["", "-1", "1,5", "1e999", "1 +", "NaN"])
    assert.throws(() => gate({ tolerance }), /must be a distance/);
  assert.throws(() => gate({ max_requests: "4" }), /the gate is off without/);
  assert.throws(() => gate({ tolerance: "0", max_requests: "0" }), /from 1 to 10000/);
  assert.throws(() => gate({ tolerance: "0", "tolerance.Z": "0" }), /no output 'Z'. It has 'Y'/);
  const scheduled = (scheduling) => () =>
    gate({ tolerance: "0" }, { schedulingChoice: { case: scheduling, value: {} } });
  assert.throws(scheduled("ensembleScheduling"), /models of its steps/);
  assert.throws(scheduled("sequenceBatching"), /without its state/);
});

test("the sample keeps copies of the latest successes, within its count, its bytes and its rate", () => {
  const clock = new FakeClock();
  const sample = new Sample(gate({ tolerance: "0", max_requests: "3", max_bytes: "4096" }), clock);
  const ids = () =>
    sample
      .examples()
      .map(({ request }) => request.id)
      .join("");
  function offer(id, { bytes = 1, error, cancelled = false, pauseUs = 100_000 } = {}) {
    const tensor = output("UINT8", new Uint8Array(bytes));
    sample.takerFor({ ...BLANK_REQUEST, id, inputs: [tensor] })?.(
      { outputs: [tensor], error },
      true,
      cancelled,
    );
    tensor.data.fill(1);
    clock.advanceUs(pauseUs);
  }
  for (const id of "abcd") offer(id);
  offer("x", { error: new Error() });
  offer("y", { cancelled: true });
  offer("z", { bytes: 2048 });
  assert.equal(ids(), "bcd");
  offer("e", { bytes: 1400 });
  assert.equal(ids(), "de");
  for (const id of "fghijk") offer(id, { pauseUs: 0 });
  assert.equal(ids(), "fgh");
  assert.ok(
    sample.examples().every(({ request, outputs }) => request.inputs[0].data[0] + outputs[0].data[0] === 0),
  );
});
