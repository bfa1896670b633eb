import assert from "node:assert/strict";
import { test } from "node:test";
import { Search } from "./search.ts";
import { NO_TARGET, PRESENT, Surface } from "./testing/surface.ts";
import { comparableRates } from "./trial.ts";

const SEEDS = Array.from({ length: 20 }, (_, at) => at + 1);
const SEARCH_SECS = 160;

const SPACE = {
  cores: 2,
  onGpu: false,
  setsInstances: true,
  setsThreads: true,
  maxCopies: 64,
  maxBatchSize: 64,
  pads: false,
  engines: [],
};

/** Threads scale less well than instances, a shared pool least of all, and too many of either get in the way. */
function onCores(cores, { instances, threads }) {
  const width = threads || cores / instances;
  const used = instances * width;
  const crowding = used > cores ? (cores / used) ** 1.15 : 1;
  return used * crowding * width ** -0.2 * (threads === 0 && instances > 1 ? 0.85 : 1);
}

const near = (size, best) => Math.exp(-0.02 * Math.log2(size / best) ** 2);

function grid(cores, more = [{}]) {
  const powers = (most) => Array.from({ length: Math.log2(most) + 1 }, (_, at) => 2 ** at);
  return powers(2 * cores).flatMap((instances) =>
    [0, ...powers(cores)].flatMap((threads) =>
      powers(64).flatMap((batchSize) =>
        more.map((each) => ({ ...PRESENT, instances, threads, batchSize, ...each })),
      ),
    ),
  );
}

async function search(surface, space, goal = NO_TARGET, present = PRESENT) {
  const found = new Search(
    await surface.trial(present, goal),
    [{ ...SPACE, ...space }],
    surface,
    goal,
    () => {},
  );
  await found.run(SEARCH_SECS);
  return { found, best: found.leaders.at(-1).candidate[0] };
}

/** How many of the seeds end within 5% of the grid's best. */
async function hits(capacityOf, space, settings, goal = NO_TARGET, options = {}) {
  const truth = new Surface(capacityOf);
  const top = Math.max(...settings.map((each) => truth.bestOf(each, goal)));
  let count = 0;
  for (const seed of SEEDS) {
    const surface = new Surface(capacityOf, { seed, ...options });
    const { best } = await search(surface, space, goal);
    assert.ok(surface.secs < SEARCH_SECS + 17, `the last trial ended at ${surface.secs} s`);
    if (truth.bestOf(best, goal) >= 0.95 * top) count += 1;
  }
  return count;
}

test("on two noisy cores, it ends within 5% of the best of a grid", async () => {
  const capacityOf = (settings) => 100 * onCores(2, settings) * near(settings.batchSize, 16);
  assert.ok((await hits(capacityOf, {}, grid(2))) >= 18);
});

test("on 64 cores too", async () => {
  const capacityOf = (settings) => 100 * onCores(64, settings) * near(settings.batchSize, 2);
  assert.ok((await hits(capacityOf, { cores: 64 }, grid(64))) >= 18);
});

test("a p99 target leads to the setting that is best with few clients", async () => {
  const capacityOf = (settings) => 100 * onCores(2, settings) * near(settings.batchSize, 4);
  const goal = { p99Ms: 20, maxClients: 64 };
  assert.ok((await hits(capacityOf, {}, grid(2), goal, { drift: 0 })) >= 18);
});

test("it finds a setting that meets a target which the present one misses", async () => {
  const goal = { p99Ms: 12, maxClients: 64 };
  const { found, best } = await search(new Surface((each) => 100 * onCores(2, each), { drift: 0 }), {}, goal);
  assert.equal(found.trials[0].meetsTarget, false);
  assert.equal(found.leaders.at(-1).meetsTarget, true);
  assert.equal(best.instances, 1);
});

test("a setting does not take the lead by having more clients", async () => {
  const surface = new Surface(() => 100, { noise: 0, drift: 0 });
  // Its rate creeps up with every client, and the delay has nothing to do with it.
  surface.rateOf = (_, clients) => 90 * (clients / 16) ** 0.3;
  const space = { setsInstances: false };
  const present = await surface.trial({ ...PRESENT, batchSize: 64 }, NO_TARGET);
  const found = new Search(present, [{ ...SPACE, ...space }], surface, NO_TARGET, () => {});
  await found.run(SEARCH_SECS);
  assert.ok(found.trials.length > 3);
  assert.deepEqual(found.leaders, [present]);
});

test("on a GPU it grows the batch, and leaves the threads alone", async () => {
  const capacityOf = ({ batchSize, instances }) =>
    ((20_000 * batchSize) / (batchSize + 16)) * (instances > 1 ? 1.2 : 1);
  const space = { onGpu: true, cores: 64, maxBatchSize: 256 };
  const { found, best } = await search(new Surface(capacityOf), space, NO_TARGET, {
    ...PRESENT,
    instances: 1,
  });
  assert.ok(best.batchSize >= 128 && best.instances > 1, JSON.stringify(best));
  assert.ok(found.trials.every(({ candidate: [each] }) => each.threads === 0 && each.instances <= 4));
});

test("it finds padding and batching together, where neither gains alone", async () => {
  const capacityOf = ({ batchSize, paddingPercent }) => (batchSize > 1 && paddingPercent ? 300 : 200);
  const { best } = await search(new Surface(capacityOf), { pads: true }, NO_TARGET, {
    ...PRESENT,
    batchSize: 1,
  });
  assert.ok(best.batchSize > 1 && best.paddingPercent > 0);
});

test("what changes answers or does not load never leads, however fast", async () => {
  const speeds = { onnxruntime: 100, broken: 0, wrong: 900, subtle: 600, "good alone": 300 };
  const passes = ({ engine, batchSize }, depth) =>
    engine === "onnxruntime" ||
    (engine === "subtle" && depth === "quick") ||
    (engine === "good alone" && batchSize === 1);
  const surface = new Surface(({ engine }) => speeds[engine], { passes });
  const { found, best } = await search(surface, {
    engines: Object.keys(speeds).slice(1),
    setsInstances: false,
  });
  assert.deepEqual([best.engine, best.batchSize], ["good alone", 1]);
  assert.ok(found.leaders.every(({ candidate }) => passes(candidate[0], "full")));
  assert.equal(found.trials[1].rejection, "it does not load");
});

test("it keeps to the batching and the memory that the model allows", async () => {
  const space = { maxBatchSize: 0, setsThreads: false, maxCopies: 3, cores: 64 };
  const { found, best } = await search(new Surface(({ instances }) => 100 * instances), space);
  assert.equal(best.instances, 3);
  for (const { candidate } of found.trials) assert.deepEqual({ ...candidate[0], instances: 2 }, PRESENT);
  assert.equal(found.ranOutOfTime, false);
});

test("the likeliest engine gets its batch size and padding before other engines take the time", async () => {
  const speeds = { onnxruntime: 250, "onnxruntime-int8": 750, bf16: 400, fp32: 250 };
  const surface = new Surface(
    (each) =>
      speeds[each.engine] * onCores(2, each) * near(each.batchSize, 8) * (each.paddingPercent ? 1.3 : 1),
  );
  const { found, best } = await search(surface, {
    engines: ["onnxruntime-int8", "bf16", "fp32"],
    pads: true,
  });
  const tried = found.trials.map(({ candidate: [each] }) => each);
  assert.equal(tried[1].engine, "onnxruntime-int8");
  assert.ok(
    tried.findIndex((each) => each.paddingPercent) < tried.findIndex((each) => each.engine === "bf16"),
  );
  assert.ok(tried.some((each) => each.engine === "fp32"));
  assert.ok(
    best.engine === "onnxruntime-int8" &&
      best.instances === 2 &&
      best.threads === 1 &&
      best.paddingPercent > 0,
  );
});

test("the rates of trials can be compared, however the machine's speed drifts between them", async () => {
  const capacityOf = (settings) => 100 * onCores(2, settings) * near(settings.batchSize, 16);
  for (const seed of SEEDS) {
    const surface = new Surface(capacityOf, { seed, noise: 0, drift: 0.7 });
    const { found } = await search(surface, {});
    const truthOf = ({ candidate, best }) => surface.rateOf(candidate[0], best.clients);
    const known = new Map([found.trials[0], found.leaders.at(-1)].map((each) => [each, truthOf(each)]));
    const rates = comparableRates(found.trials, known);
    for (const trial of found.trials) {
      const error = rates.get(trial) / truthOf(trial) - 1;
      assert.ok(Math.abs(error) < 0.1, `seed ${seed}: ${JSON.stringify(trial.candidate)} is off by ${error}`);
    }
  }
});
