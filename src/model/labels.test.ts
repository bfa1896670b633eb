import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { parse, tensorSpec } from "../config/testing/configs.ts";
import { readLabels } from "./labels.ts";

test("a label file works as people save it, and every class keeps its line", async (t) => {
  const directory = mkdtempSync(join(tmpdir(), "labels-"));
  t.after(() => rmSync(directory, { recursive: true }));
  const config = parse(tensorSpec("output", "Y", 'label_filename: "labels.txt"'));
  await assert.rejects(readLabels(config, directory), /Put it beside config.pbtxt/);
  writeFileSync(join(directory, "labels.txt"), "\uFEFFcat \r\n\r\n \r\nsea lion\t\r\n\r\n");
  assert.deepEqual((await readLabels(config, directory)).get("Y"), ["cat", "", " ", "sea lion"]);
});
