import assert from "node:assert/strict";
import { test } from "node:test";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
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

test("a spent timer that its owner keeps holds neither its callback nor its neighbours in the event loop", async () => {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  const watched = [];
  const watchedCallback = () => {
    const callback = () => {};
    watched.push(new WeakRef(callback));
    return callback;
  };
  const timers = [0, 0, 2000, 2000].map((delayUs) => {
    setImmediate(() => {}, watchedCallback());
    return systemClock.after(delayUs, watchedCallback());
  });
  timers[0].cancel();
  timers[2].cancel();
  await sleep(2000);
  await sleep(2000);
  collect();
  assert.deepEqual(
    watched.filter((each) => each.deref()),
    [],
  );
  for (const timer of timers) timer.cancel();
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
