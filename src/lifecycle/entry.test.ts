import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { unavailable } from "../base/status.ts";
import { MemoryLog } from "../base/testing/memory-log.ts";
import { ModelEntry } from "./entry.ts";

for (const transition of ["loadFailed", "loseSteps"]) {
  test(`${transition} does not keep a dead worker through the stack of its error`, async () => {
    setFlagsFromString("--expose-gc");
    const entry = new ModelEntry("m", undefined, new MemoryLog());
    class Worker {
      fail() {
        entry[transition](unavailable("it crashed"));
        return new WeakRef(this);
      }
    }
    const watched = new Worker().fail();
    await nextTurn();
    runInNewContext("gc")();
    assert.deepEqual([entry.failure.message, watched.deref()], ["it crashed", undefined]);
  });
}
