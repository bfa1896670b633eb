import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { MAX_BATCHES_SENT, SendAhead, SHORT_EXECUTION_US, STALL_CHECK_US } from "./send-ahead.ts";

function instanceWith(count) {
  const executions = Array.from({ length: count }, (_, each) => ({ batch: [each] }));
  const running = { executions, recalls: 0 };
  running.worker = {
    recall: () => (++running.recalls === 2 ? executions.slice(1).map(({ batch }) => batch) : []),
  };
  return running;
}

function rig(serving, tookUs = 10) {
  const clock = new FakeClock();
  const recalled = [];
  const sendAhead = new SendAhead({ serving, recalled: (batches) => recalled.push(...batches) }, clock);
  sendAhead.measure({ inputUs: 0, inferUs: tookUs, outputUs: 0 });
  sendAhead.watch();
  return { clock, recalled, sendAhead };
}

test("only short executions are sent ahead, and only so many", () => {
  const allows = (sent, tookUs) => {
    const running = instanceWith(sent);
    return rig([running], tookUs).sendAhead.allows(running);
  };
  assert.equal(allows(MAX_BATCHES_SENT - 1, SHORT_EXECUTION_US - 1), true);
  assert.equal(allows(MAX_BATCHES_SENT, 10), false);
  assert.equal(allows(1, SHORT_EXECUTION_US), false);
});

test("a lone instance is not watched, because nobody else could take its work", () => {
  assert.equal(rig([instanceWith(3)]).clock.pendingTimers, 0);
});

test("batches behind a long execution come back, and that instance gets no more until it ends", () => {
  const stuck = instanceWith(3);
  const { clock, recalled, sendAhead } = rig([stuck, instanceWith(0)]);
  clock.advanceUs(2 * STALL_CHECK_US);
  assert.deepEqual([recalled, sendAhead.allows(stuck)], [[], false]);
  clock.advanceUs(STALL_CHECK_US);
  assert.deepEqual([recalled, clock.pendingTimers], [[[1], [2]], 0]);
  stuck.executions.shift();
  assert.equal(sendAhead.allows(stuck), true);
});

test("an instance that makes progress keeps its batches", () => {
  const busy = instanceWith(5);
  const { clock } = rig([busy, instanceWith(0)]);
  while (busy.executions.shift()) clock.advanceUs(STALL_CHECK_US);
  assert.deepEqual([busy.recalls, clock.pendingTimers], [0, 0]);
});
