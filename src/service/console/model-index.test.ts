import assert from "node:assert/strict";
import { test } from "node:test";
import { Rig } from "../../lifecycle/testing/rig.ts";
import { GenerationIds } from "./ids.ts";
import { indexedModels } from "./model-index.ts";

test("a step is missing until the version that it is pinned to serves", async (t) => {
  const models = { inner: {}, middle: { steps: ["inner"] }, outer: { steps: ["middle"] } };
  const rig = await Rig.start(t, { models });
  const { catalog } = rig.lifecycle;
  const missing = (model) =>
    indexedModels(catalog, [], new GenerationIds()).find(({ name }) => name === model).missingSteps;
  catalog.named("middle")[0].definition.config.schedulingChoice.value.step[0].modelVersion = 1n;

  await rig.complete(rig.lifecycle.unload("inner", false));
  await rig.reload("inner", { versions: [2] });
  assert.deepEqual(missing("middle"), [{ name: "inner", version: 1, hasFailed: false }]);
  assert.deepEqual(missing("outer"), [{ name: "middle", version: null, hasFailed: false }]);
  await rig.reload("inner", { versions: [1, 2] });
  assert.deepEqual([missing("middle"), missing("outer")], [[], []]);
  assert.ok(catalog.serves("outer"));
});
