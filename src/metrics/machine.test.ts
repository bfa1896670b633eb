import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { Machine } from "./machine.ts";
import { Page } from "./page.ts";

async function pageOf(machine) {
  const page = new Page();
  await machine.measureCpu();
  machine.addTo(page);
  return page.toString();
}

test("utilization is the busy share since the last reading, and an ended process has no memory", async (t) => {
  const proc = mkdtempSync(join(tmpdir(), "despina-"));
  t.after(() => rmSync(proc, { recursive: true }));
  writeFileSync(`${proc}/stat`, "cpu  100 0 100 800 0 0 0 0 0 0\ncpu0 1 1 1 1\n");
  mkdirSync(`${proc}/7`);
  writeFileSync(`${proc}/7/status`, "Name:\tpython\nVmRSS:\t    2048 kB\n");
  const clock = new FakeClock();
  const machine = new Machine(clock, proc);

  writeFileSync(`${proc}/stat`, "cpu  120 0 105 870 5 0 0 0 0 0\n");
  clock.advanceUs(1_000_000);
  assert.match(await pageOf(machine), /^nv_cpu_utilization 0.25$/m);
  assert.deepEqual(
    [...(await machine.residentBytes([7, 8]))],
    [
      [7, 2 ** 21],
      [8, 0],
    ],
  );
});

test("what only /proc can tell is absent without it", async () => {
  const machine = new Machine(new FakeClock(), join(import.meta.dirname, "absent"));
  assert.equal(await machine.residentBytes([process.pid]), undefined);
  const page = await pageOf(machine);
  assert.doesNotMatch(page, /nv_cpu_utilization/);
  assert.match(page, /^nv_cpu_memory_total_bytes [1-9]/m);
});
