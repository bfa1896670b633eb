import assert from "node:assert/strict";
import { test } from "node:test";
import { systemClock, within } from "./clock.ts";
import { FakeClock } from "./testing/fake-clock.ts";

const sleep = (delayUs) => new Promise((resolve) => systemClock.after(delayUs, resolve));

test("a timer is never early, and never fires before it has been returned", async () => {
  for (const delayUs of [0, 100, 999, 1500, 3200]) {
    const startUs = systemClock.nowUs();
    let fired = false;
    const slept = new Promise((resolve) => {
      systemClock.after(delayUs, () => {
        fired = true;
        resolve(systemClock.nowUs() - startUs);
      });
    });
    assert.equal(fired, false);
    assert.ok((await slept) >= delayUs);
  }
});

test("a cancelled timer stays silent, and so does one beyond the range of setTimeout", async () => {
  const fired = [];
  for (const delayUs of [0, 500, 2000]) systemClock.after(delayUs, () => fired.push(delayUs)).cancel();
  const distant = systemClock.after(2 ** 64, () => fired.push("distant"));
  await sleep(5000);
  distant.cancel();
  assert.deepEqual(fired, []);
});

test("within tells whether work settled in time, passes on a rejection, and leaves no timer", async () => {
  const clock = new FakeClock();
  assert.equal(await within(clock, 10, Promise.resolve()), true);
  await assert.rejects(within(clock, 10, Promise.reject(new Error("failed"))), /failed/);
  assert.equal(clock.pendingTimers, 0);
  const late = within(clock, 10, new Promise(() => {}));
  clock.advanceUs(10);
  assert.equal(await late, false);
});
