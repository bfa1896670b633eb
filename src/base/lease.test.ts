import assert from "node:assert/strict";
import { test } from "node:test";
import { Leases, SharedLease } from "./lease.ts";

function hasSettled(promise) {
  return Promise.race([promise.then(() => true), new Promise((resolve) => setImmediate(resolve, false))]);
}

test("draining ends with the last lease, and giving one back twice counts once", async () => {
  const leases = new Leases();
  assert.equal(await hasSettled(leases.drained()), true);
  const [first, second] = [leases.take(), leases.take()];
  const drained = Promise.all([leases.drained(), leases.drained()]);
  first[Symbol.dispose]();
  first[Symbol.dispose]();
  assert.deepEqual([leases.count, await hasSettled(drained)], [1, false]);
  second[Symbol.dispose]();
  assert.equal(await hasSettled(drained), true);
});

test("a lease taken in the moment when the last came back is waited for too", async () => {
  const leases = new Leases();
  const first = leases.take();
  const drained = leases.drained();
  first[Symbol.dispose]();
  const second = leases.take();
  assert.equal(await hasSettled(drained), false);
  second[Symbol.dispose]();
  assert.equal(await hasSettled(drained), true);
});

test("a shared lease goes back with its last share", () => {
  let returns = 0;
  const shared = new SharedLease({ [Symbol.dispose]: () => returns++ });
  const [first, second] = [shared.share(), shared.share()];
  first[Symbol.dispose]();
  first[Symbol.dispose]();
  assert.equal(returns, 0);
  second[Symbol.dispose]();
  assert.equal(returns, 1);
});
