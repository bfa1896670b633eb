import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));

test("the built declarations infer and refuse what typed-use.ts says, and the examples compile", () => {
  const tsc = path("../../node_modules/.bin/tsc");
  const { status, stdout } = spawnSync(tsc, ["--project", path("testing"), "--listFiles"], {
    encoding: "utf8",
  });
  assert.equal(status, 0, stdout.replace(/^\/.*\n/gm, ""));
  for (const file of ["dist/index.d.ts", "typed-use.ts", "embedded.ts"])
    assert.ok(stdout.includes(file), file);
});
