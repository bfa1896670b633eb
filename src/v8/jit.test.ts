import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";

test("this Node.js knows the flags, because V8 would complain of any other", () => {
  const program = `(await import(${JSON.stringify(new URL("./jit.ts", import.meta.url))})).optimizeEarly()`;
  const ran = spawnSync(process.execPath, ["--import=tsx", "--input-type=module", "-e", program], {
    encoding: "utf8",
    env: { ...process.env, NODE_NO_WARNINGS: "1" },
  });
  assert.deepEqual([ran.status, ran.stdout, ran.stderr], [0, "", ""]);
});
