import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { INSTANCE_BYTES } from "./testing/rig.ts";
import { MODELS, Simulation } from "./testing/simulation.ts";

// To search further: LIFECYCLE_SEED=7 LIFECYCLE_RUNS=20000 npm test -- src/lifecycle/interleavings.test.ts
const seed = Number(process.env.LIFECYCLE_SEED ?? 1);
const numRuns = Number(process.env.LIFECYCLE_RUNS ?? 150);

const anyModel = fc.constantFrom(...Object.keys(MODELS));
const stateless = fc.constantFrom("plain", "batched", "pipeline");
const pick = fc.nat(30);

/** Any subset, so that a load may be a reload, a resize, a change of versions, or nothing at all. */
const changes = fc.record(
  {
    revision: fc.integer({ min: 1, max: 3 }),
    count: fc.integer({ min: 1, max: 3 }),
    versions: fc.constantFrom([1], [1, 2], [2]),
    fault: fc.constantFrom(undefined, undefined, undefined, undefined, "config", "import", "initialize"),
  },
  { requiredKeys: ["fault"] },
);

/** Each names a method of the simulation. */
const weighted = (weight, name, ...args) => ({ weight, arbitrary: fc.tuple(fc.constant(name), ...args) });
const step = fc.oneof(
  weighted(14, "load", anyModel, changes),
  weighted(5, "unload", anyModel, fc.boolean()),
  weighted(16, "infer", stateless, fc.oneof(fc.constant([]), fc.array(stateless, { maxLength: 2 }))),
  weighted(6, "burst", stateless),
  weighted(7, "startSequence", fc.constantFrom("stateful", "session")),
  weighted(8, "continueSequence", pick, fc.boolean()),
  weighted(4, "cancel", pick),
  weighted(6, "crash", pick),
  weighted(45, "work", pick),
  weighted(8, "workAll"),
  weighted(10, "tick"),
  weighted(1, "stall"),
  weighted(1, "shutDown"),
);
const script = fc.array(step, { maxLength: 75, size: "max" });

for (const [controlMode, limited] of [
  ["explicit", true],
  ["explicit", false],
  ["poll", true],
  ["on-demand", true],
]) {
  test(`any interleaving keeps the ownership rules: ${controlMode}, limiter ${limited ? "on" : "off"}`, async () => {
    const setting = fc.record({
      loadConcurrency: fc.constantFrom(1, 4),
      startsFirst: fc.constantFrom(true, true, true, false),
      ...(controlMode === "on-demand" && {
        startupModels: fc.constant([]),
        memoryBudgetBytes: fc.integer({ min: 1, max: 4 }).map((instances) => instances * INSTANCE_BYTES),
        modelIdleSecs: fc.constantFrom(undefined, 0.5),
      }),
    });
    const totals = new Map();
    const keepsRules = fc.asyncProperty(setting, script, async (options, steps) => {
      const happened = await Simulation.run({ ...options, controlMode, limited, pollSecs: 0.25 }, steps);
      for (const [what, count] of Object.entries(happened)) totals.set(what, (totals.get(what) ?? 0) + count);
    });
    await fc.assert(keepsRules, { seed, numRuns });
    for (const [what, count] of totals) assert.ok(count > 0, `no script had anything ${what}`);
  });
}
