import assert from "node:assert/strict";
import { test } from "node:test";
import { Rig } from "./testing/rig.ts";

test("with no timeout, an execution of 60 s is logged once with its stack, shows its age, and runs on", async (t) => {
  const rig = await Rig.start(t, { models: { m: {} } });
  const warnings = () => rig.log.lines.filter((line) => /of model 'm' has been in one execution/.test(line));
  const age = async () => /^despina_execution_age_seconds\S+ (.*)$/m.exec(await rig.registry.render())[1];
  const slow = rig.send("m");
  await rig.pass(59, /execute/);
  assert.deepEqual([warnings(), await age()], [[], "59"]);
  await rig.pass(1, /execute/);
  assert.match(warnings()[0], /despina\.execute_timeout_secs\.\nin execute$/);
  await rig.pass(100, /execute/);
  await rig.pass(0);
  assert.deepEqual([warnings().length, slow.answer, await age()], [1, 1, "0"]);
});
