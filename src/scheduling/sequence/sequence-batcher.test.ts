import assert from "node:assert/strict";
import { test } from "node:test";
import { X_TO_Y } from "../../config/testing/configs.ts";
import { SEQUENCE_END as END, SEQUENCE_START as START } from "../../contract/inference.ts";
import { outcomes } from "../testing/calls.ts";
import { DIED, Host } from "../testing/host.ts";

const WHOLE = START | END;
const IDLE_US = 1_000_000;

function start(settings = "", { max = 1, ...options } = {}) {
  return Host.start(`${X_TO_Y} max_batch_size: ${max} sequence_batching { ${settings} }`, options);
}

const of = (sequenceId, flags = 0, fields = {}) => ({ sequenceId, flags, ...fields });

function control(name, kind, values) {
  return `control_input { name: "${name}" control { kind: CONTROL_SEQUENCE_${kind} ${values} } }`;
}

const CONTROLS = [
  control("START", "START", "int32_false_true: [3, 7]"),
  control("END", "END", "fp32_false_true: [0, 0.5]"),
  control("READY", "READY", "bool_false_true: [false, true]"),
  control("ID", "CORRID", "data_type: TYPE_UINT64"),
].join(" ");

function controlsOf({ request }) {
  const data = Object.fromEntries(request.inputs.map(({ name, data }) => [name, data]));
  return [data.START.readInt32LE(), data.END.readFloatLE(), data.READY[0], data.ID.readBigUInt64LE()];
}

test("a call needs one row, an id, and START unless its sequence is open", async () => {
  const host = await start("", { max: 2 });
  const refused = (fields, message) =>
    assert.throws(() => host.send(1, fields), { code: "INVALID_ARG", message });
  refused(of(1n, WHOLE, { shape: [2, 1] }), /batch-size 1/);
  for (const id of [undefined, 0n, ""]) refused(of(id, WHOLE), /non-zero or non-empty correlation ID/);
  host.send(1, of(5n, START));
  refused(of("5"), /sequence '5' .* START flag/);
  host.send(2, of(5n, END));
  refused(of(5n), /sequence 5 .* START flag/);
  host.finishAll();
  host.assertNothingLeft();
});

test("control inputs carry the configured values", async () => {
  const host = await start(CONTROLS);
  const id = 2n ** 64n - 1n;
  const seen = [START, 0, END, WHOLE].map((flags) => {
    const { call } = host.send(1, of(id, flags));
    host.finish();
    return controlsOf(call);
  });
  assert.deepEqual(seen, [
    [7, 0, 1, id],
    [3, 0, 1, id],
    [3, 0.5, 1, id],
    [7, 0.5, 1, id],
  ]);
});

test("the id input has the configured type, and an id of the other kind is refused", async () => {
  async function idInput(type, id, max) {
    const host = await start(control("ID", "CORRID", `data_type: TYPE_${type}`), { max });
    const { datatype, shape, data } = host.send(1, of(id, WHOLE)).call.request.inputs.at(-1);
    return [datatype, shape, [...data]];
  }
  assert.deepEqual(await idInput("STRING", "é", 1), ["BYTES", [1, 1], [2, 0, 0, 0, 0xc3, 0xa9]]);
  assert.deepEqual(await idInput("INT32", 258n, 0), ["INT32", [1], [2, 1, 0, 0]]);
  await assert.rejects(idInput("STRING", 1n, 1), /'UINT64', but model 'm' expects 'STRING'/);
  await assert.rejects(idInput("UINT64", "a", 1), /'STRING', but model 'm' expects 'UINT64'/);
});

test("direct keeps a sequence in its row, pads the rows before it, and reuses the lowest free row", async () => {
  const host = await start(CONTROLS, { max: 3 });
  host.send(1, of(1n, START));
  host.finish();
  host.send(2, of(2n, START, { shape: [1, 3] }));
  const [padding] = host.instances[0].batch;
  assert.deepEqual(controlsOf(padding), [3, 0, 0, 0n]);
  assert.deepEqual([padding.batchSize, padding.request.inputs[0].shape], [0, [1, 3]]);
  host.send(3, of(1n, END));
  host.finishAll();
  host.send(4, of(3n, WHOLE));
  host.send(5, of(2n, END));
  host.finishAll();
  assert.deepEqual(host.batches, [[1], [0, 2], [3], [4], [0, 5]]);
  host.assertNothingLeft();
});

test("direct lets the oldest call set the shape, so no row starves", async () => {
  const host = await start("", { max: 2 });
  for (const flags of [START, 0, 0]) host.send(1, of(1n, flags));
  host.send(2, of(2n, WHOLE, { shape: [1, 2] }));
  host.finishAll();
  assert.deepEqual(host.batches, [[1], [0, 2], [1], [1]]);
});

test("direct waits for minimum_slot_utilization, but no longer than the delay", async () => {
  const host = await start("direct { minimum_slot_utilization: 0.3 max_queue_delay_microseconds: 100 }", {
    max: 10,
  });
  for (const id of [1n, 2n]) host.send(Number(id), of(id, WHOLE));
  assert.deepEqual(host.batches, []);
  host.send(3, of(3n, WHOLE));
  host.finish();
  host.send(4, of(4n, WHOLE));
  host.clock.advanceUs(99);
  assert.deepEqual(host.batches, [[1, 2, 3]]);
  host.clock.advanceUs(1);
  assert.deepEqual(host.batches, [[1, 2, 3], [4]]);
});

test("oldest batches by arrival, without padding and without repeating a sequence", async () => {
  const host = await start("oldest { max_candidate_sequences: 3 }", { max: 4 });
  host.send(10, of(1n, START));
  host.send(30, of(3n, START));
  host.send(31, of(3n, END));
  host.send(20, of(2n, WHOLE));
  host.send(11, of(1n, END));
  host.send(40, of(4n, WHOLE));
  host.finishAll();
  assert.deepEqual(host.batches, [[10], [30, 20, 11], [31, 40]]);
  host.assertNothingLeft();
});

test("oldest waits for a preferred size, but no longer than the delay", async () => {
  const settings = "max_candidate_sequences: 8 preferred_batch_size: 2 max_queue_delay_microseconds: 100";
  const host = await start(`oldest { ${settings} }`, { max: 4 });
  for (const id of [1n, 2n, 3n]) host.send(Number(id), of(id, WHOLE));
  host.finish();
  host.clock.advanceUs(99);
  assert.deepEqual(host.batches, [[1, 2]]);
  host.clock.advanceUs(1);
  assert.deepEqual(host.batches, [[1, 2], [3]]);
});

test("oldest with preserve_ordering answers in the order of execution", async () => {
  const host = await start("oldest { max_candidate_sequences: 2 preserve_ordering: true }");
  const clients = [host.send(1, of(1n, WHOLE)), host.send(2, of(2n, WHOLE))];
  const first = host.executed();
  host.finish();
  assert.deepEqual(outcomes(clients), [undefined, undefined]);
  host.respond(first);
  host.assertNothingLeft();
});

test("a new sequence goes to the emptiest instance, and stays there though another is idle", async () => {
  const host = await start("", { max: 2, instances: 2 });
  host.send(10, of(1n, START));
  host.send(20, of(2n, START));
  host.send(11, of(1n));
  host.finish(host.instances[1]);
  assert.deepEqual(host.batches, [[10], [20]]);
  host.finish(host.instances[0]);
  assert.deepEqual([host.batches.at(-1), host.instances[1].batch], [[11], undefined]);
});

test("the next call of a stream's sequence runs once execute returns, before the stream ends", async () => {
  const host = await start();
  const first = host.send(1, of(1n, START));
  host.send(2, of(1n, END));
  host.executed();
  assert.deepEqual([host.batches, first.outcome], [[[1], [2]], undefined]);
});

test("a second START restarts a sequence in its slot, and a model's error does not end it", async () => {
  const host = await start();
  host.send(1, of(1n, START)).call.fail(DIED);
  host.executed();
  host.send(9, of(2n, WHOLE));
  host.send(2, of(1n, START));
  host.send(3, of(1n, END));
  host.finishAll();
  assert.deepEqual(host.batches.flat(), [1, 2, 3, 9]);
  host.assertNothingLeft();
});

test("the backlog gets slots in the order in which its sequences started", async () => {
  const host = await start();
  host.send(1, of(1n, START));
  host.send(3, of(2n, START));
  host.send(5, of(3n, WHOLE));
  host.send(4, of(2n, END));
  host.finishAll();
  assert.deepEqual(host.batches, [[1]]);
  host.send(2, of(1n, END));
  host.finishAll();
  assert.deepEqual(host.batches.flat(), [1, 2, 3, 4, 5]);
});

test("a timeout ends a whole sequence in the backlog, and means nothing in a slot", async () => {
  const host = await start();
  const seated = [host.send(1, of(1n, START)), host.send(2, of(1n, END, { timeoutUs: 1 }))];
  const waiting = [host.send(3, of(2n, START)), host.send(4, of(2n, 0, { timeoutUs: 100 }))];
  host.clock.advanceUs(99);
  assert.deepEqual(outcomes(waiting), [undefined, undefined]);
  host.clock.advanceUs(1);
  assert.deepEqual(outcomes(waiting), ["UNAVAILABLE", "UNAVAILABLE"]);
  assert.equal(host.scheduler.isOpen(2n), false);
  host.finishAll();
  assert.deepEqual(outcomes(seated), ["OK", "OK"]);
  host.assertNothingLeft();
});

test("a full queue still admits the next call of a sequence that holds a slot", async () => {
  const host = await start("", { maxQueuedCalls: 1 });
  host.send(1, of(1n, START));
  host.send(3, of(2n, WHOLE));
  assert.throws(() => host.send(9, of(3n, WHOLE)), /Exceeds maximum queue size/);
  host.send(2, of(1n, END));
  host.finishAll();
  assert.deepEqual(host.batches.flat(), [1, 2, 3]);
  host.assertNothingLeft();
});

test("idle time starts when the last call has run; then the slot and the lease go, unseen by the model", async () => {
  const host = await start();
  host.send(1, of(1n, START));
  host.clock.advanceUs(5 * IDLE_US);
  host.finish();
  host.send(2, of(2n, WHOLE));
  host.clock.advanceUs(IDLE_US - 1);
  assert.deepEqual([host.scheduler.isOpen(1n), host.leases.count, host.batches], [true, 2, [[1]]]);
  host.clock.advanceUs(1);
  assert.deepEqual([host.scheduler.isOpen(1n), host.leases.count, host.batches], [false, 1, [[1], [2]]]);
});

test("cancelling a waiting call ends its sequence there: earlier calls run, later ones fail", async () => {
  const host = await start();
  const clients = [START, 0, 0, 0].map((flags, x) => host.send(x, of(1n, flags)));
  clients[2].call.cancel();
  assert.equal(host.scheduler.isOpen(1n), false);
  host.finishAll();
  assert.deepEqual(outcomes(clients), ["OK", "OK", "CANCELLED", "CANCELLED"]);
  host.assertNothingLeft();
});

test("a waiting call that the server aborts gets the server's reason", async () => {
  const host = await start();
  const clients = [START, 0, 0].map((flags, x) => host.send(x, of(1n, flags)));
  clients[1].call.abort(DIED);
  host.finishAll();
  assert.deepEqual(outcomes(clients), ["OK", DIED.code, "CANCELLED"]);
  host.assertNothingLeft();
});

test("a dead instance ends its sequences, but one that had not begun moves to another", async () => {
  const host = await start("oldest { max_candidate_sequences: 3 }");
  host.send(1, of(1n, START));
  host.finish();
  const lost = [host.send(2, of(2n, START)), host.send(3, of(2n))];
  const moved = host.send(4, of(3n, WHOLE));
  host.kill(host.instances[0]);
  assert.deepEqual(
    lost.map(({ error }) => error),
    [DIED, DIED],
  );
  assert.throws(() => host.send(5, of(1n)), /START flag/);
  host.addInstance();
  host.finishAll();
  assert.deepEqual(moved.values, [{ Y: 4 }]);
  host.assertNothingLeft();
});

test("a first call that a dead worker never started runs elsewhere, with its controls once", async () => {
  const host = await start(CONTROLS, { instances: 2 });
  const { call } = host.send(1, of(1n, WHOLE));
  host.kill(host.instances[0], { started: false });
  assert.deepEqual(host.instances[0].batch, [call]);
  assert.equal(call.request.inputs.length, 5);
});

test("a draining instance finishes its sequences and takes no new ones", async () => {
  const host = await start("", { max: 2 });
  host.send(1, of(1n, START));
  let drained = false;
  const draining = host.scheduler.drainInstance(host.instances[0]).then(() => {
    drained = true;
  });
  host.send(9, of(2n, WHOLE));
  host.finishAll();
  await new Promise(setImmediate);
  assert.equal(drained, false);
  host.send(2, of(1n, END));
  host.finishAll();
  await draining;
  assert.deepEqual(host.batches, [[1], [2]]);
  host.addInstance();
  assert.deepEqual(host.batches.at(-1), [9]);
});

test("failAll ends open sequences; a running call keeps its lease until it returns", async () => {
  const host = await start();
  const clients = [host.send(1, of(1n, START)), host.send(2, of(1n)), host.send(3, of(2n, START))];
  host.scheduler.failAll(DIED);
  assert.deepEqual([outcomes(clients), host.leases.count], [[undefined, "UNAVAILABLE", "UNAVAILABLE"], 1]);
  host.finish();
  host.assertNothingLeft();
});

test("an iterative call needs no id, and rejoins the batches until the model lets it go", async () => {
  const host = await start("iterative_sequence: true oldest { max_candidate_sequences: 4 }", { max: 4 });
  const long = host.send(1);
  assert.equal(long.call.request.flags, START);
  const short = host.send(2);
  host.scheduler.reschedule(long.call);
  host.executed();
  assert.equal(long.call.request.flags, 0);
  assert.notEqual(long.call.request.sequenceId, short.call.request.sequenceId);
  host.scheduler.reschedule(long.call);
  host.respond([short.call]);
  host.executed();
  host.finish();
  assert.deepEqual(host.batches, [[1], [2, 1], [1]]);
  host.assertNothingLeft();
});

test("an iterative call that was cancelled, or has ended, does not run again", async () => {
  for (const stop of [(call) => call.cancel(), (call) => call.respond(undefined, true)]) {
    for (const waits of [false, true]) {
      const host = await start("iterative_sequence: true oldest { max_candidate_sequences: 2 }");
      const { call } = host.send(1);
      host.send(2);
      host.scheduler.reschedule(call);
      if (!waits) stop(call);
      host.executed();
      if (waits) stop(call);
      host.finishAll();
      assert.deepEqual(host.batches, [[1], [2]]);
      host.assertNothingLeft();
    }
  }
});

test("only an iterative model may reschedule", async () => {
  const host = await start();
  const { call } = host.send(1, of(1n, WHOLE));
  assert.throws(() => host.scheduler.reschedule(call), /iterative_sequence: true/);
});
