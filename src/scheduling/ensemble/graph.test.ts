import assert from "node:assert/strict";
import { test } from "node:test";
import { step, tensorSpec, X_TO_Y } from "../../config/testing/configs.ts";
import { BATCHED, DECOUPLED, Repository } from "../testing/step-model.ts";

function link(steps, rest) {
  const repository = new Repository();
  repository.add("plain");
  repository.add("stream", DECOUPLED);
  repository.add("pair", BATCHED + tensorSpec("input", "W"));
  repository.add("floats", BATCHED.replaceAll("INT32", "FP32"));
  repository.add("matrices", BATCHED.replaceAll("dims: -1", "dims: [2, 2]"));
  return repository.link("e", steps, rest);
}

const BROKEN = {
  "an input that the model lacks": [
    [step("plain", { X: "X", Q: "X" }, "Y")],
    /step 0 \(model 'plain'\) maps ensemble tensor 'X' to non-existing input 'Q'.* one of: 'X'/,
  ],
  "an output that the model lacks": [
    [step("plain", "X", { Q: "Y" })],
    /tensor 'Y' to non-existing output 'Q'/,
  ],
  "a required input with no tensor": [
    [step("plain", "X", "t"), step("pair", "t", "Y")],
    /input 'W' of step 1 \(model 'pair'\) is not mapped/,
  ],
  "types that differ": [
    [step("plain", "X", "t"), step("floats", "t", "Y")],
    /'t' has an inconsistent data type: INT32 as 'Y' of step 0 .* FP32 as 'X' of step 1/,
  ],
  "shapes that differ": [
    [step("matrices", "X", "Y")],
    /'X' has an inconsistent shape: \[-1,-1\] as 'X' of the ensemble, but \[-1,2,2\] as 'X' of step 0/,
  ],
  "a batch larger than a step's": [
    [step("plain", "X", "Y")],
    /step 0 .* maximum batch size to be 4, but the ensemble allows 5/,
    `max_batch_size: 5 ${X_TO_Y}`,
  ],
  "a step that pairs a stream with something else": [
    [step("stream", "X", "t"), step("pair", { X: "t", W: "X" }, "Y")],
    /step 1 .* different decoupled models: 't' comes with each response of step 0 .* 'X' once a request/,
  ],
  "a cache over a stream": [
    [step("stream", "X", "Y")],
    /Remove 'response_cache'/,
    `${BATCHED} response_cache { enable: true }`,
  ],
};

for (const [fault, [steps, message, rest]] of Object.entries(BROKEN)) {
  test(`an ensemble with ${fault} is refused, and the place is named`, () => {
    assert.throws(() => link(steps, rest), { code: "INVALID_ARG", message });
  });
}

test("an ensemble is decoupled if, and only if, a step is", () => {
  const decoupled = (model, rest) =>
    link([step(model, "X", "Y")], rest).config.modelTransactionPolicy.decoupled;
  assert.deepEqual([decoupled("stream", BATCHED), decoupled("plain", DECOUPLED)], [true, false]);
});

test("a model that serves two steps is one target", () => {
  const { targets } = link([step("plain", "X", "t"), step("plain", "t", "Y")]);
  assert.deepEqual(
    targets.map(({ name }) => name),
    ["plain"],
  );
});
