import assert from "node:assert/strict";
import { test } from "node:test";
import { Rig } from "./testing/rig.ts";

const polling = (t, models) => Rig.start(t, { models, controlMode: "poll" });

test("a repository that is out of reach unloads nothing, and polling goes on", async (t) => {
  const rig = await polling(t, { m: {} });
  rig.store.unreachable = true;
  await rig.pass(1);
  assert.equal(await rig.ask("m"), 1);
  rig.store.unreachable = false;
  rig.store.models.delete("m");
  await rig.pass(1);
  assert.ok(rig.instances[0].finalized);
});

for (const fault of ["config", "initialize"]) {
  test(`a fault in ${fault} is logged once, and its repair is loaded`, async (t) => {
    const rig = await polling(t, { m: {} });
    rig.store.write("m", { fault });
    for (let poll = 0; poll < 3; poll++) await rig.pass(1);
    assert.equal(rig.log.lines.filter((line) => line.startsWith("error")).length, 1);
    assert.equal(rig.instances.length, fault === "config" ? 1 : 2);
    assert.equal(await rig.ask("m"), 1);
    rig.store.write("m", { fault: undefined, revision: 2 });
    await rig.pass(1);
    assert.equal(await rig.ask("m"), 2);
  });
}

test("a slow load holds up no other model, and is not begun twice", async (t) => {
  const rig = await polling(t, { m: {} });
  rig.store.write("slow");
  await rig.pass(1, /initialize slow/);
  rig.store.write("m", { revision: 2 });
  await rig.pass(1, /initialize slow/);
  assert.equal(rig.live("m")[0].files.revision, 2);
  await rig.pass(1);
  assert.equal(rig.instances.filter(({ source }) => source.name === "slow").length, 1);
});

test("an ensemble comes and goes with its step's folder", async (t) => {
  const rig = await polling(t, { e: { steps: ["m"] } });
  rig.store.write("m");
  await rig.pass(1);
  assert.equal(await rig.ask("e"), 1);
  rig.store.models.delete("m");
  await rig.pass(1);
  assert.throws(() => rig.send("e"), { code: "NOT_FOUND" });
});
