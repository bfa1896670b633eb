import assert from "node:assert/strict";
import { test } from "node:test";
import { invalid, StatusError } from "../base/status.ts";
import { Journal, MAX_FAILURE_CHARACTERS, MAX_FAILURES } from "./journal.ts";

test("a journal keeps the latest messages, counts repeats, and leaves out cancellations", () => {
  const journal = new Journal();
  for (let each = 0; each < 100; each++) {
    journal.failed(invalid(`failure ${each}`), "");
    journal.failed(invalid("again"), `request ${each}`);
    journal.failed(new StatusError("CANCELLED", "gone"), "");
  }
  const [again, latest, ...others] = journal.failures();
  assert.deepEqual([again.count, again.requestId, latest.message], [100, "request 99", "failure 99"]);
  assert.equal(others.length, MAX_FAILURES - 2);
});

test("a huge message keeps its start and its traceback", () => {
  const journal = new Journal();
  journal.failed(invalid(`ValueError: ${"x".repeat(1e6)}\nAt: model.py`), "i".repeat(1e6));
  const [{ message, requestId }] = journal.failures();
  assert.match(message, /^ValueError: x+ \[\.\.\.\] x+\nAt: model\.py$/);
  assert.ok(message.length + requestId.length < MAX_FAILURE_CHARACTERS + 256);
});
