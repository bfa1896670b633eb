import assert from "node:assert/strict";
import { test } from "node:test";
import { callWith } from "../backends/python/testing/bench.ts";
import { Deferred } from "../base/deferred.ts";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { Kind } from "./frame.ts";
import { WorkerInstance } from "./instance.ts";

/** Records the ids that it is sent, and those that it is told to skip. */
function fakeLink() {
  const [sent, revoked, end] = [[], [], new Deferred()];
  return {
    sent,
    revoked,
    end,
    ended: end.promise,
    survives: true,
    work: { add: ({ id }) => sent.push(id), flush() {}, flushLater() {} },
    progress: { lastStarted: 0, revoke: (id) => revoked.push(id) },
    async [Symbol.asyncDispose]() {},
  };
}

test("a batch that ran although it was recalled runs again if its responses were lost", async () => {
  const [old, next, moved] = [fakeLink(), fakeLink(), new Deferred()];
  old.reopen = async () => next;
  const host = { executed() {}, move: (_hasDied, abort, job) => job(abort).then(() => moved.resolve()) };
  const instance = WorkerInstance.on(old, host, new FakeClock());
  for (const value of [1, 2]) instance.execute([callWith([value])]);
  instance.recall();
  assert.deepEqual(old.revoked, [2]);
  for (const _ of [1, 2]) instance.receive({ kind: Kind.EXECUTED, flags: 0, durationsUs: [0, 0, 0] });
  old.end.resolve(new Error("killed"));
  await moved.promise;
  assert.deepEqual([next.sent, next.revoked], [[1, 2], []]);
});
