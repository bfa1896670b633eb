import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { unavailable } from "../../base/status.ts";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { InstanceSupervisor } from "./supervisor.ts";

test("a crash loop does not keep a dead worker through the stack of its error", async () => {
  setFlagsFromString("--expose-gc");
  const watched = [];
  class Worker {
    constructor() {
      watched.push(new WeakRef(this));
    }
    failure() {
      return unavailable("it crashed");
    }
  }
  const host = { modelName: "m", startInstance: async () => ({ async [Symbol.asyncDispose]() {} }) };
  const parts = { clock: new FakeClock(), loadTimeoutUs: 1000 };
  const abort = new AbortController().signal;
  await using supervisor = await InstanceSupervisor.start({ name: "m_0" }, host, parts, abort);
  const crash = () => supervisor.replace(new Worker().failure());
  for (let death = 0; death < 3; death++) crash();
  assert.ok(supervisor.crashLoop);
  await nextTurn();
  runInNewContext("gc")();
  assert.equal(watched.filter((each) => each.deref()).length, 0);
});
