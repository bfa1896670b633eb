import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { processMemory } from "./process-memory.ts";

test("a worker counts with its share of common pages, and with the children of all its threads", async (t) => {
  const proc = mkdtempSync(join(tmpdir(), "proc-"));
  t.after(() => rmSync(proc, { recursive: true }));
  const files = {
    "1/smaps_rollup": "Rss: 900 kB\nPss: 100 kB\nPss_Anon: 50 kB\n",
    "1/task/1/children": "2 ",
    "1/task/7/children": "3 4 ",
    "2/smaps_rollup": "Pss: 20 kB\n",
    "3/status": "VmRSS:\t3 kB\n",
  };
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(proc, path)), { recursive: true });
    writeFileSync(join(proc, path), text);
  }
  assert.equal(await processMemory(1, proc), 123 * 1024);
});
