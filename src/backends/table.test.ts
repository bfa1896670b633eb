import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { backendNamed, findBackend } from "./table.ts";

test("a user's backend with the name of Triton's keeps its file names, and none of our limits", async (t) => {
  const directory = mkdtempSync(join(tmpdir(), "backends-"));
  t.after(() => rmSync(directory, { recursive: true }));
  for (const name of ["openvino", "tensorflow"]) {
    assert.equal(await findBackend(name, directory), backendNamed(name));
    mkdirSync(join(directory, name));
    writeFileSync(join(directory, name, "model.py"), "");
    const { formats, check, cpuOnly } = await findBackend(name, directory);
    assert.deepEqual([formats, check, cpuOnly], [backendNamed(name).formats, undefined, undefined]);
  }
});
