import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { toJson } from "@bufbuild/protobuf";
import { fromText } from "@bufbuild/protobuf/txtpb";
import { ModelConfigSchema } from "../generated/model_config_pb.ts";
import { configFromJson, configToJson } from "./json.ts";
import { readConfig } from "./read.ts";

/** Other people's files, kept outside the project: NAME.pbtxt beside NAME.json, and refuse/NAME.pbtxt. */
const FOLDER = process.env.REAL_CONFIGS ?? "";
const skip = !FOLDER && "REAL_CONFIGS names no folder";

function filesIn(folder) {
  const names = readdirSync(folder).filter((name) => name.endsWith(".pbtxt"));
  assert.ok(names.length > 0);
  return names.map((name) => ({ name, bytes: readFileSync(join(folder, name)) }));
}

test("each real file reads as protobuf's own readers read it, and survives JSON", { skip }, () => {
  for (const { name, bytes } of filesIn(FOLDER)) {
    const config = readConfig(bytes, name);
    const json = readFileSync(join(FOLDER, name.replace(/pbtxt$/, "json")), "utf8");
    assert.deepEqual(toJson(ModelConfigSchema, config, { useProtoFieldName: true }), JSON.parse(json), name);
    assert.deepEqual(config, fromText(ModelConfigSchema, bytes.toString()), name);
    assert.deepEqual(configFromJson(json), config, name);
    assert.deepEqual(configFromJson(configToJson(config)), config, name);
  }
});

test("each real mistake is refused with its file, line and column", { skip }, () => {
  for (const { name, bytes } of filesIn(join(FOLDER, "refuse"))) {
    const lines = bytes.toString().split("\n");
    assert.throws(
      () => readConfig(bytes, name),
      ({ message, diagnostics: [{ line, column }] }) =>
        message.startsWith(`${name}:${line}:${column}: `) && /\S/.test(lines[line - 1][column - 1] ?? ""),
      name,
    );
  }
});
