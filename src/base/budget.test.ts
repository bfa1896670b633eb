import assert from "node:assert/strict";
import { test } from "node:test";
import { ByteBudget } from "./budget.ts";

test("a budget lends up to its limit, and a refusal takes nothing and names the flag", () => {
  const budget = new ByteBudget(10);
  budget.take(6);
  assert.throws(() => budget.take(5), {
    code: "UNAVAILABLE",
    message: /holds 6 .* is 10.*--max-queued-bytes/,
  });
  budget.take(4);
  budget.giveBack(6);
  assert.equal(budget.heldBytes, 4);
});
