import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import {
  ModelConfigSchema,
  ModelInstanceGroupSchema,
  ModelOptimizationPolicySchema,
} from "../generated/model_config_pb.ts";

test("the manual gives the status of every field of a model, an instance group and 'optimization'", () => {
  const manual = readFileSync(new URL("../../docs/reference/compatibility.md", import.meta.url), "utf8");
  const [table] = /^## Configuration$.*?^## /ms.exec(manual);
  const fields = [ModelConfigSchema, ModelInstanceGroupSchema, ModelOptimizationPolicySchema].flatMap(
    (schema) => schema.fields,
  );
  assert.deepEqual(
    fields.map(({ name }) => name).filter((name) => !table.includes(`\`${name}\``)),
    [],
  );
});
