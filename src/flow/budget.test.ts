import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { ByteBudget } from "./budget.ts";

test("a budget lends up to its limit, and a refusal takes nothing and names the flag", () => {
  const budget = new ByteBudget(10, new FakeClock());
  budget.takeInput(6);
  assert.throws(() => budget.takeInput(5), {
    code: "UNAVAILABLE",
    message: /holds 6 .* is 10.*--max-queued-bytes/,
  });
  budget.takeInput(4);
  budget.releaseInput(6);
  assert.equal(budget.heldBytes, 4);
});
