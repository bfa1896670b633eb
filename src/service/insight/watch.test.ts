import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { Journal } from "../../model/journal.ts";
import { LAPSE_US, Watch, WINDOW_US } from "./watch.ts";

test("a watch gives the percentiles of its window, and nothing once that has passed", () => {
  const clock = new FakeClock();
  const watch = Watch.renew(new Journal(), clock);
  for (let ms = 1; ms <= 100; ms++) watch.succeeded(ms * 1000, clock.nowUs(), {});
  assert.deepEqual(
    Object.values(watch.latencyUs()).map((us) => Math.round(us / 3000)),
    [17, 30, 33],
  );
  clock.advanceUs(WINDOW_US);
  assert.equal(watch.latencyUs(), null);
});

test("a watch is shared while it is renewed, and leaves the request path when it lapses", () => {
  const clock = new FakeClock();
  const journal = new Journal();
  const watch = Watch.renew(journal, clock);
  clock.advanceUs(LAPSE_US);
  assert.equal(Watch.renew(journal, clock), watch);
  watch.succeeded(1, clock.nowUs() + LAPSE_US, {});
  assert.equal(journal.watcher, watch);
  watch.succeeded(1, clock.nowUs() + LAPSE_US + 1, {});
  assert.equal(journal.watcher, undefined);
});
