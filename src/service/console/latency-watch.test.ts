import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { RecentFailures } from "../../model/recent-failures.ts";
import { LAPSE_US, LatencyWatch, WINDOW_US } from "./latency-watch.ts";

test("a watch gives the percentiles of its window, and nothing once that has passed", () => {
  const clock = new FakeClock();
  const watch = LatencyWatch.renew(new RecentFailures(), clock);
  for (let ms = 1; ms <= 100; ms++) watch.succeeded(ms * 1000, clock.nowUs());
  assert.deepEqual(
    Object.values(watch.latencyUs()).map((us) => Math.round(us / 3000)),
    [17, 30, 33],
  );
  clock.advanceUs(WINDOW_US);
  assert.equal(watch.latencyUs(), null);
});

test("a watch is shared while it is renewed, and leaves the request path when it lapses", () => {
  const clock = new FakeClock();
  const recentFailures = new RecentFailures();
  const watch = LatencyWatch.renew(recentFailures, clock);
  clock.advanceUs(LAPSE_US);
  assert.equal(LatencyWatch.renew(recentFailures, clock), watch);
  watch.succeeded(1, clock.nowUs() + LAPSE_US);
  assert.equal(recentFailures.watcher, watch);
  watch.succeeded(1, clock.nowUs() + LAPSE_US + 1);
  assert.equal(recentFailures.watcher, undefined);
});
