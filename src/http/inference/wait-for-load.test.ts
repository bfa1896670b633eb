import assert from "node:assert/strict";
import { test } from "node:test";
import { systemClock } from "../../base/clock.ts";
import { Admission } from "../../service/admission.ts";
import { message, start, until } from "../testing/rig.ts";

const GENERATE = "/v2/models/m/generate";
const LARGE = { X: new Array(500_000).fill(1) };

/** A client whose large request waits for a load, in the real admission. `load` ends that wait. */
async function waiting(t) {
  const { service, wire } = await start(t);
  const submitted = [];
  const model = { description: service.description("m"), submit: (call) => submitted.push(call) };
  let load;
  const lifecycle = {
    catalog: { serving: () => model },
    onDemand: {
      mustLoad: () => true,
      enqueue: (_name, _call, go) => {
        load = go;
      },
    },
    rollouts: { isUsed: false },
    mayContinue: () => false,
    route: (_name, _version, _call, go) => go(model),
  };
  const admission = new Admission({ lifecycle, clock: systemClock, tracer: { sample() {} } });
  service.withModel = admission.withModel.bind(admission);
  service.infer = admission.infer.bind(admission);
  const client = await wire(message(GENERATE, LARGE));
  await until(() => load);
  return { client, admission, submitted, load };
}

test("a large body that waited for a load is read in slices, and stays admitted meanwhile", async (t) => {
  const { admission, submitted, load } = await waiting(t);
  admission.close();
  load();
  assert.deepEqual([submitted.length, admission.accepted.count], [0, 1]);
  await until(() => submitted.length > 0);
  assert.deepEqual(submitted[0].request.inputs[0].shape, [LARGE.X.length]);
  submitted[0].respond(undefined, true);
  assert.equal(admission.accepted.count, 0);
});

test("a client that leaves while its body is read gives its admission back", async (t) => {
  const { client, admission, submitted, load } = await waiting(t);
  load();
  client.socket.resetAndDestroy();
  await until(() => admission.accepted.count === 0);
  assert.equal(submitted.length, 0);
});
