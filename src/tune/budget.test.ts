import assert from "node:assert/strict";
import { test } from "node:test";
import { Budget } from "./budget.ts";

test("an install takes none of the budget, even if it fails", async (t) => {
  let nowMs = 2000;
  t.mock.method(performance, "now", () => nowMs);
  const budget = new Budget(240, new AbortController().signal);
  const install = async () => {
    nowMs += 260_000;
    throw new Error("no index");
  };
  await assert.rejects(budget.uncounted(install), /no index/);
  nowMs += 1000;
  assert.equal(budget.nowSecs(), 3);
});
