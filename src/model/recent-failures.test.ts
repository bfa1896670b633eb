import assert from "node:assert/strict";
import { test } from "node:test";
import { invalid, StatusError } from "../base/status.ts";
import { MAX_FAILURE_CHARACTERS, MAX_FAILURES, RecentFailures } from "./recent-failures.ts";

test("a journal keeps the latest messages, counts repeats, and leaves out cancellations", () => {
  const recentFailures = new RecentFailures();
  for (let each = 0; each < 100; each++) {
    recentFailures.failed(invalid(`failure ${each}`), "");
    recentFailures.failed(invalid("again"), `request ${each}`);
    recentFailures.failed(new StatusError("CANCELLED", "gone"), "");
  }
  const [again, latest, ...others] = recentFailures.failures();
  assert.deepEqual([again.count, again.requestId, latest.message], [100, "request 99", "failure 99"]);
  assert.equal(others.length, MAX_FAILURES - 2);
});

test("a huge message keeps its start and its traceback", () => {
  const recentFailures = new RecentFailures();
  recentFailures.failed(invalid(`ValueError: ${"x".repeat(1e6)}\nAt: model.py`), "i".repeat(1e6));
  const [{ message, requestId }] = recentFailures.failures();
  assert.match(message, /^ValueError: x+ \[\.\.\.\] x+\nAt: model\.py$/);
  assert.ok(message.length + requestId.length < MAX_FAILURE_CHARACTERS + 256);
});
