import assert from "node:assert/strict";
import { test } from "node:test";
import { confirm } from "./confirm.ts";
import { NO_TARGET, PRESENT, Surface } from "./testing/surface.ts";

const OTHER = { ...PRESENT, engine: "other" };

/** The other setting is `speedup` times as fast. `prepare` may spoil what the search has found. */
async function confirmations(
  speedup,
  { seeds = 100, secs = 45, goal = NO_TARGET, prepare, ...options } = {},
) {
  const all = [];
  for (let seed = 1; seed <= seeds; seed++) {
    const surface = new Surface(({ engine }) => (engine === "other" ? 200 * speedup : 200), {
      seed,
      ...options,
    });
    const [present, winner] = [await surface.trial(PRESENT, goal), await surface.trial(OTHER, goal)];
    const untilSecs = surface.secs + secs;
    all.push(await confirm(winner, prepare?.(present) ?? present, surface, goal, untilSecs));
    assert.ok(surface.secs <= untilSecs + 1);
  }
  return all;
}

const share = (all) => all.filter(({ confirmed }) => confirmed).length / all.length;

test("noise and drift win no more often than the interval allows", async () => {
  for (const noise of [0.02, 0.1, 0.3])
    assert.ok(share(await confirmations(1, { noise })) <= 0.03, `noise ${noise}`);
});

test("a real gain is confirmed, and its interval holds the truth", async () => {
  const all = await confirmations(1.1);
  assert.ok(share(all) >= 0.97);
  assert.ok(all.filter(({ speedup }) => speedup.low < 1.1 && speedup.high > 1.1).length >= 0.9 * all.length);
});

test("a plain gain takes few rounds", async () => {
  for (const { confirmed, rounds } of await confirmations(2, { seeds: 10 }))
    assert.deepEqual([confirmed, rounds], [true, 8]);
});

test("with too little time, nothing is confirmed", async () => {
  const [{ confirmed, reason }] = await confirmations(3, { seeds: 1, secs: 7 });
  assert.equal(confirmed, false);
  assert.match(reason, /too little time/);
});

test("an equal setting does not win because a stall left the present one with too few clients", async () => {
  const prepare = (trial) => ({ best: { clients: 1 }, runAt: (...given) => trial.runAt(...given) });
  const goal = { p99Ms: 80, maxClients: 64 };
  assert.ok(share(await confirmations(1, { goal, prepare, drift: 0 })) <= 0.03);
});

test("a winner is confirmed only at a number of clients that meets the target", async () => {
  const goal = { p99Ms: 80, maxClients: 64 };
  const all = await confirmations(1.5, { goal, seeds: 50, drift: 0.1 });
  assert.ok(share(all) >= 0.9, String(share(all)));
  for (const { confirmed, winner } of all) assert.ok(!confirmed || winner.p99Ms <= 80);
});
