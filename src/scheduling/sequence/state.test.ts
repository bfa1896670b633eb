import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { X_TO_Y } from "../../config/testing/configs.ts";
import { SEQUENCE_END as END, SEQUENCE_START as START } from "../../contract/inference.ts";
import { packStrings } from "../../tensor/strings.ts";
import { valuesOf } from "../testing/calls.ts";
import { DIED, Host } from "../testing/host.ts";

function start(fields, options) {
  const state = `state { input_name: "SUM" output_name: "NEXT" ${fields} }`;
  return Host.start(`${X_TO_Y} max_batch_size: 2 sequence_batching { ${state} }`, options);
}

const ONE_INTEGER = "data_type: TYPE_INT32 dims: -1";

function accumulate({ request }) {
  const { X, SUM } = valuesOf(request.inputs);
  return { Y: X + SUM, NEXT: X + SUM };
}

/** The state that a first call gets when `initial_state/first` holds these bytes. */
async function initialFrom(t, type, bytes) {
  const directory = mkdtempSync(join(tmpdir(), "despina-"));
  t.after(() => rmSync(directory, { recursive: true }));
  mkdirSync(join(directory, "initial_state"));
  if (bytes) writeFileSync(join(directory, "initial_state", "first"), bytes);
  const initial = `initial_state { name: "i" data_type: TYPE_${type} dims: 2 data_file: "first" }`;
  const host = await start(`data_type: TYPE_${type} dims: -1 ${initial}`, { directory });
  const { shape, data } = host.send(1, { sequenceId: 1n, flags: START }).call.request.inputs.at(-1);
  return { shape, data };
}

test("each sequence has its own state, which outlives the response, is hidden, and restarts at START", async () => {
  const host = await start(ONE_INTEGER);
  const calls = [
    [1n, 1, START],
    [2n, 10, START],
    [1n, 2, 0],
    [2n, 20, END],
    [1n, 4, 0],
    [1n, 5, START | END],
  ];
  for (const [sequenceId, x, flags] of calls) host.send(x, { sequenceId, flags });
  host.finishAll(accumulate);
  assert.deepEqual(
    host.clients.flatMap(({ values }) => values),
    [1, 10, 3, 30, 7, 5].map((Y) => ({ Y })),
  );
  assert.deepEqual(host.clients[0].call.request.outputs, ["Y", "NEXT"]);
  host.assertNothingLeft();
});

test("a client that asks for the state's output gets it", async () => {
  const host = await start(ONE_INTEGER);
  const client = host.send(3, { sequenceId: 1n, flags: START, outputs: ["NEXT", "Y"] });
  host.finish(undefined, accumulate);
  assert.deepEqual([client.call.request.outputs, client.values], [["NEXT", "Y"], [{ Y: 3, NEXT: 3 }]]);
});

test("the next call waits for the response that brings its state, and an error leaves the state alone", async () => {
  const host = await start(ONE_INTEGER);
  const [, failing, last] = [START, 0, END].map((flags) => host.send(2, { sequenceId: 1n, flags }));
  const batch = host.executed();
  assert.equal(host.batches.length, 1);
  host.respond(batch, accumulate);
  failing.call.fail(DIED);
  host.executed();
  host.finishAll(accumulate);
  assert.deepEqual(last.values, [{ Y: 4 }]);
});

test("the initial state can come from a file", async (t) => {
  for (const [type, data] of [
    ["INT16", Buffer.of(1, 0, 2, 0)],
    ["STRING", packStrings(["a", "bc"])],
  ]) {
    assert.deepEqual(await initialFrom(t, type, data), { shape: [1, 2], data });
  }
});

test("a state file that is missing or too short fails the load, and is named", async (t) => {
  await assert.rejects(initialFrom(t, "INT16"), /'initial_state\/first', which cannot be read/);
  await assert.rejects(initialFrom(t, "INT16", Buffer.of(1)), /has 1 bytes, but .* need 4/);
  await assert.rejects(initialFrom(t, "STRING", packStrings(["a"])), /must hold 2 strings/);
});
