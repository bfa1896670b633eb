import assert from "node:assert/strict";
import { test } from "node:test";
import { Leases } from "../../base/lease.ts";
import { message, start, until } from "../testing/rig.ts";

const GENERATE = "/v2/models/m/generate";
const LARGE = { X: new Array(500_000).fill(1) };

/** A client whose large request waits for a load. `load` ends that wait. */
async function waiting(t) {
  const { service, wire } = await start(t);
  const admissions = new Leases();
  const state = { resuming: false };
  let use;
  service.onDemand = {
    mustLoad: () => true,
    whenLoaded(_, given) {
      use = given;
      return { cancel() {} };
    },
  };
  const client = await wire(message(GENERATE, LARGE));
  await until(() => use);
  function resume(step) {
    state.resuming = true;
    const result = step();
    state.resuming = false;
    return result;
  }
  return {
    service,
    client,
    admissions,
    state,
    load: () => use(Object.assign(admissions.take(), { resume })),
  };
}

test("a large body that waited for a load is read in slices, and stays admitted meanwhile", async (t) => {
  const { service, admissions, state, load } = await waiting(t);
  let admitted = false;
  service.onCall = () => {
    admitted = state.resuming;
  };
  load();
  assert.deepEqual([service.calls.length, admissions.count], [0, 1]);
  assert.deepEqual((await service.call()).request.inputs[0].shape, [LARGE.X.length]);
  assert.deepEqual([admitted, admissions.count], [true, 0]);
});

test("a client that leaves while its body is read gives its admission back", async (t) => {
  const { service, client, admissions, load } = await waiting(t);
  load();
  client.socket.resetAndDestroy();
  await until(() => admissions.count === 0);
  assert.equal(service.calls.length, 0);
});
