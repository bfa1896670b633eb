import assert from "node:assert/strict";
import { test } from "node:test";
import { instancePlans } from "../../config/instances.ts";
import { filled, withGroups } from "../../config/testing/configs.ts";

test("'model_type' names the file, and without it the folder does", () => {
  const lightgbm = 'backend: "fil" parameters { key: "model_type" value { string_value: "lightgbm" } }';
  assert.equal(filled(lightgbm, ["xgboost.json"]).defaultModelFilename, "model.txt");
  assert.equal(filled('backend: "fil"', ["xgboost.json"]).defaultModelFilename, "xgboost.json");
});

test("a model.txt beside code is the code's data", () => {
  assert.equal(filled("", ["model.txt"]).backend, "fil");
  assert.equal(filled("", ["model.txt", "model.py"]).backend, "python");
  assert.equal(filled("", ["model.txt", "model.ts"]).backend, "typescript");
});

test("a tree model has one instance on the CPU, however many GPUs there are", () => {
  const config = withGroups(filled('backend: "fil"'), { gpus: [0, 1], gpuFallback: false });
  assert.deepEqual(
    instancePlans(config).map(({ kind }) => kind),
    ["CPU"],
  );
});
