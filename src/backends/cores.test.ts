import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { availableParallelism, tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { usableCores } from "./cores.ts";

async function coresWith(groups, quotas) {
  const root = mkdtempSync(join(tmpdir(), "despina-cores-"));
  const write = (path, text) => {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), `${text}\n`);
  };
  write("proc/self/cgroup", groups);
  for (const [path, text] of Object.entries(quotas)) write(`sys/fs/cgroup/${path}`, text);
  return usableCores(root).finally(() => rmSync(root, { recursive: true }));
}

test("a quota on the group or a parent holds, rounded up, in both versions of cgroups", async () => {
  assert.equal(await coresWith("0::/a/b", { "a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000" }), 1);
  assert.equal(
    await coresWith("3:cpu,cpuacct:/a", { "cpu/cpu.cfs_quota_us": 100, "cpu/cpu.cfs_period_us": 100 }),
    1,
  );
});

test("with no quota, every core is usable", async () => {
  const unlimited = { "cpu.max": "max 100000", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000 };
  assert.equal(await coresWith("0::/\n3:cpu:/", unlimited), availableParallelism());
});
