import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { BLANK_REQUEST, NO_PARAMETERS } from "../contract/inference.ts";
import { BLAMELESS_STALL_US, ByteBudget, SMALL_BACKLOG_STALL_US, STALL_US } from "./budget.ts";
import { Client, MAX_BACKLOG_BYTES } from "./client.ts";
import { ClientCall } from "./client-call.ts";
import { POLL_INTERVAL_US } from "./poll-history.ts";
import { submit } from "./testing/submit.ts";

const MIB = 1024 * 1024;
const sized = (length) => ({ outputs: [{ data: { length } }], parameters: NO_PARAMETERS });

/** A connection whose transport takes whatever it is given, and sends it when the test says so. */
class Connection {
  ended;
  received = [];

  constructor(budget) {
    this.client = new Client(budget, {
      disconnect: (reason) => {
        this.ended = reason.message;
        this.client.close();
      },
    });
  }

  upload(bytes, declaredBytes = undefined) {
    const dropUpload = (reason) => {
      this.ended = reason.message;
      call.close();
    };
    const call = new ClientCall(this.client, { dropUpload });
    call.receive(bytes, declaredBytes);
    return call;
  }

  ask(model = "m", fields = {}, convert = undefined) {
    const clientCall = this.upload(1, 1);
    const respond = (response, final) => {
      const bytes = response?.outputs[0].data.length ?? 0;
      this.received.push(bytes);
      this.client.queued(bytes);
      if (final) clientCall.close();
    };
    return submit(
      clientCall,
      { ...BLANK_REQUEST, ...fields },
      { respond, convert },
      { name: model },
      () => {},
    );
  }
}

function setUp(limitBytes) {
  const clock = new FakeClock();
  let blockedUs = 0;
  const nowUs = () => clock.nowUs() + blockedUs;
  const budget = new ByteBudget(limitBytes, { nowUs, after: clock.after.bind(clock) });
  /** Time passes, and no timer fires. */
  function block(us) {
    blockedUs += us;
  }
  const connect = () => new Connection(budget);
  function unread(bytes, model = "m") {
    const connection = connect();
    connection.ask(model).respond(sized(bytes), true);
    return connection;
  }
  return { clock, budget, connect, unread, block };
}

const paused = (calls) => calls.map((call) => call.paused);
const ended = (connections) => connections.map((connection) => connection.ended !== undefined);

test("a backlog pauses its own client's calls, new ones too, until half of it has left", () => {
  const { connect } = setUp(100 * MIB);
  const [slow, other] = [connect(), connect()];
  const calls = [slow.ask(), slow.ask(), other.ask()];
  calls[0].respond(sized(MAX_BACKLOG_BYTES), false);
  assert.deepEqual(paused(calls), [false, false, false]);
  calls[0].respond(sized(2), false);
  calls.push(slow.ask());
  assert.deepEqual(paused(calls), [true, true, false, true]);
  slow.client.sent(MAX_BACKLOG_BYTES / 2 + 1);
  assert.deepEqual(paused(calls), [true, true, false, true]);
  slow.client.sent(1);
  assert.deepEqual(paused(calls), [false, false, false, false]);
});

test("answers that wait for their turn pause neither the call that they wait for nor a sequence", () => {
  const connection = setUp(100 * MIB).connect();
  const calls = [{}, {}, {}, { sequenceId: 1n }].map((fields) => connection.ask("m", fields));
  calls.splice(1, 1)[0].respond(sized(2 * MAX_BACKLOG_BYTES), true);
  assert.deepEqual([paused(calls), connection.received], [[false, true, false], []]);
  calls[0].respond(sized(1), true);
  assert.deepEqual(connection.received, [1, 2 * MAX_BACKLOG_BYTES]);
});

test("any number of answers can get their turn at once", () => {
  const connection = setUp(100 * MIB).connect();
  const calls = Array.from({ length: 20_000 }, (_, at) =>
    connection.ask("m", { sequenceId: BigInt(at + 1) }),
  );
  for (const call of calls.toReversed()) call.respond(sized(1), true);
  assert.equal(connection.received.length, calls.length);
});

test("responses keep their order while one is converted in steps, and a close drops the rest", async () => {
  const { connect, budget } = setUp(100 * MIB);
  const connection = connect();
  function* convert(response) {
    if (response.outputs[0].data.length % 2) yield;
    return response;
  }
  const call = connection.ask("m", {}, convert);
  for (const bytes of [1, 2, 4]) call.respond(sized(bytes), false);
  assert.deepEqual(connection.received, []);
  await nextTurn();
  assert.deepEqual(connection.received, [1, 2, 4]);
  let leases = 1;
  call.respond({ ...sized(5), lease: { [Symbol.dispose]: () => leases-- } }, true);
  connection.client.close();
  await nextTurn();
  assert.deepEqual([connection.received.length, leases, budget.heldBytes], [3, 0, 0]);
});

test("past the budget a model with large answers waits, and readers that keep reading lose nothing", () => {
  const { clock, connect, unread } = setUp(10 * MIB);
  const readers = [unread(6 * MIB), unread(6 * MIB)];
  const calls = [connect().ask(), connect().ask("small")];
  for (let round = 0; round < 2; round++) {
    assert.deepEqual(paused(calls), [true, false]);
    clock.advanceUs(STALL_US - 1);
    for (const { client } of readers) client.sent(MIB);
  }
  assert.deepEqual(paused(calls), [false, false]);
  for (const { client } of readers) client.sent(4 * MIB);
  for (const call of calls) call.respond(undefined, true);
  assert.deepEqual([ended(readers), clock.pendingTimers], [[false, false], 0]);
});

test("past the budget the longest stalled reader goes, no more than must, and the next ones no sooner", () => {
  const { clock, connect, unread } = setUp(10 * MIB);
  const small = unread(100);
  clock.advanceUs(1);
  const readers = [unread(4 * MIB)];
  clock.advanceUs(1);
  readers.push(unread(4 * MIB), unread(4 * MIB));
  const waiting = connect().ask();
  clock.advanceUs(STALL_US - 2);
  assert.deepEqual([ended(readers), waiting.paused], [[false, false, false], true]);
  clock.advanceUs(2);
  assert.deepEqual([ended([small, ...readers]), waiting.paused], [[false, true, false, false], false]);
  assert.match(readers[0].ended, /unread answers.*--max-queued-bytes/);

  for (const { client } of readers.slice(1)) client.sent(0);
  unread(4 * MIB);
  clock.advanceUs(STALL_US - 1);
  assert.deepEqual(ended(readers), [true, false, false]);
  clock.advanceUs(POLL_INTERVAL_US + 1);
  assert.deepEqual(ended(readers), [true, true, false]);
});

test("a small backlog outlasts a crowd of large ones that stalled after it, but not for ever", () => {
  const { clock, unread } = setUp(16 * MIB);
  const pausing = unread(3 * MIB);
  for (let waitedUs = STALL_US; waitedUs < SMALL_BACKLOG_STALL_US; waitedUs += STALL_US) {
    const crowd = [unread(14 * MIB), unread(14 * MIB)];
    clock.advanceUs(STALL_US);
    assert.deepEqual(ended([pausing, ...crowd]), [false, true, true]);
  }
  unread(14 * MIB);
  clock.advanceUs(STALL_US);
  assert.match(pausing.ended, /had not moved for 5000 ms/);
});

test("a request is refused before a small backlog is ended for it, where large ones hold the room", () => {
  const { clock, connect, unread } = setUp(16 * MIB);
  const readers = [unread(3 * MIB), unread(12 * MIB)];
  clock.advanceUs(STALL_US);
  readers[1].client.sent(MIB);
  assert.throws(() => connect().upload(3 * MIB), { code: "UNAVAILABLE" });
  clock.advanceUs(STALL_US);
  connect().upload(3 * MIB);
  assert.deepEqual(ended(readers), [false, true]);
});

test("a crowd of small backlogs makes room as soon as large ones would, the longest stalled first", () => {
  const { clock, budget, connect, unread } = setUp(16 * MIB);
  const crowd = Array.from({ length: 32 }, () => unread(MIB));
  clock.advanceUs(POLL_INTERVAL_US);
  const [pausing, waiting] = [unread(MIB), connect().ask()];
  assert.equal(waiting.paused, true);
  clock.advanceUs(STALL_US - POLL_INTERVAL_US);
  assert.ok(budget.heldBytes <= 14 * MIB && !waiting.paused);
  clock.advanceUs(STALL_US);
  assert.deepEqual(ended([crowd[0], pausing]), [true, false]);
});

test("time in which the server does not poll counts against no reader and no upload", () => {
  const { clock, connect, unread, block } = setUp(16 * MIB);
  const clients = [connect(), unread(8 * MIB), unread(8 * MIB)];
  unread(8 * MIB);
  clients[0].upload(2 * MIB);
  block(10 * STALL_US);
  assert.throws(() => connect().upload(MIB), { code: "UNAVAILABLE" });
  clock.advanceUs(STALL_US - 1);
  assert.deepEqual(ended(clients), [false, false, false]);
  clock.advanceUs(1);
  assert.deepEqual(ended(clients), [true, true, true]);
});

test("answers that wait for a slow model are no stall of their client's, until that has taken very long", () => {
  const { clock, connect, unread } = setUp(10 * MIB);
  const patient = connect();
  patient.ask("slow");
  patient.ask().respond(sized(11 * MIB), true);
  const reader = unread(4 * MIB);
  connect().ask();
  clock.advanceUs(BLAMELESS_STALL_US - 1);
  assert.deepEqual(ended([patient, reader]), [false, true]);
  clock.advanceUs(1);
  assert.deepEqual(ended([patient]), [true]);
});

test("an answer larger than the budget may be read at leisure until somebody needs its room", () => {
  const { clock, connect, unread } = setUp(MIB);
  const reader = unread(8 * MIB);
  clock.advanceUs(10 * STALL_US);
  assert.equal(reader.ended, undefined);
  const waiting = connect().ask();
  clock.advanceUs(POLL_INTERVAL_US);
  assert.deepEqual([ended([reader]), waiting.paused], [[true], false]);
});

test("reading is no progress while a model that ignores its pause sends more", () => {
  const { clock, connect, unread } = setUp(10 * MIB);
  const [flooded, steady] = [connect(), unread(6 * MIB)];
  const stream = flooded.ask("stream");
  stream.respond(sized(6 * MIB), false);
  for (let round = 0; round < 3 && !flooded.ended; round++) {
    stream.respond(sized(2000), false);
    for (const { client } of [flooded, steady]) client.sent(1000);
    clock.advanceUs(STALL_US / 2);
  }
  assert.deepEqual(ended([flooded, steady]), [true, false]);
});

test("an upload makes room at once for a far smaller request, and for any once it has stalled", () => {
  const { clock, connect } = setUp(4 * MIB);
  const uploaders = [connect(), connect()];
  const uploads = uploaders.map((each) => each.upload(2 * MIB - 10));
  connect().upload(100, 100_000);
  assert.deepEqual(ended(uploaders), [true, false]);
  assert.match(uploaders[0].ended, /unfinished request/);

  clock.advanceUs(STALL_US - 1);
  uploads[1].receive(1, undefined);
  assert.throws(() => connect().upload(3 * MIB), { code: "UNAVAILABLE" });
  clock.advanceUs(1);
  assert.throws(() => connect().upload(5 * MIB), { code: "UNAVAILABLE" });
  assert.deepEqual(ended(uploaders), [true, false]);
  connect().upload(3 * MIB);
  assert.deepEqual(ended(uploaders), [true, true]);
});

test("uploads that have yet to stall keep no small request out, up to an eighth past the budget", () => {
  const { budget, connect, unread } = setUp(32 * MIB);
  const others = [unread(16 * MIB), ...Array.from({ length: 8 }, connect)];
  for (const uploader of others.slice(1)) uploader.upload(2 * MIB);
  assert.throws(() => connect().upload(MIB + 1, MIB + 1), { code: "UNAVAILABLE" });
  for (let count = 0; count < 4; count++) connect().upload(MIB, MIB);
  assert.throws(() => connect().upload(MIB, MIB), { code: "UNAVAILABLE" });
  assert.deepEqual([budget.heldBytes, ended(others).includes(true)], [36 * MIB, false]);

  const full = setUp(32 * MIB);
  full.connect().upload(32 * MIB, 32 * MIB);
  assert.throws(() => full.connect().upload(1, 1), { code: "UNAVAILABLE" });
});

test("nor do readers that have yet to stall, though their waiting requests fill the requests' share", () => {
  const { connect, unread } = setUp(32 * MIB);
  const reader = unread(40 * MIB);
  reader.upload(3 * MIB, 3 * MIB);
  for (let count = 0; count < 4; count++) connect().upload(MIB, MIB);
  assert.throws(() => connect().upload(MIB + 1, MIB + 1), { code: "UNAVAILABLE" });
  assert.equal(reader.ended, undefined);
});

test("a small stalled upload makes room for the retry of a request that it kept out", () => {
  const { clock, connect } = setUp(16 * MIB);
  const uploader = connect();
  uploader.upload(MIB + 1);
  assert.throws(() => connect().upload(15 * MIB), { code: "UNAVAILABLE" });
  clock.advanceUs(STALL_US);
  connect().upload(15 * MIB);
  assert.match(uploader.ended, /unfinished request/);
});

test("an upload has not stalled while the server itself does not read it", () => {
  const { clock, connect } = setUp(4 * MIB);
  const uploader = connect();
  uploader.upload(3 * MIB);
  for (const reading of [false, true]) {
    uploader.client.setReading(reading);
    assert.throws(() => connect().upload(2 * MIB), { code: "UNAVAILABLE" });
    clock.advanceUs(STALL_US);
  }
  assert.equal(uploader.client.unreadUs, STALL_US);
});
