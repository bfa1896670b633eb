import assert from "node:assert/strict";
import { test } from "node:test";
import { filled, ignoredPaths } from "./testing/configs.ts";

const ignored = (text, file) => ignoredPaths(filled(text, [file]));

test("defaults are not warned of", () => {
  for (const file of ["model.py", "model.onnx", "model.pt"]) assert.deepEqual(ignored("", file), []);
});

test("a setting is warned of just for the backends that do not read it", () => {
  const text =
    'batch_output {} model_operations { op_library_filename: "x" } optimization { graph { level: 1 } }';
  assert.deepEqual(ignored(text, "model.onnx"), []);
  assert.deepEqual(ignored(text, "model.pt"), ["optimization.graph"]);
  assert.deepEqual(ignored(text, "model.py"), ["batch_output", "model_operations", "optimization.graph"]);
});
