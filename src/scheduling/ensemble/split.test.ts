import assert from "node:assert/strict";
import { afterEach, beforeEach, test } from "node:test";
import { invalid } from "../../base/status.ts";
import { step, X_TO_Y } from "../../config/testing/configs.ts";
import { flatten } from "../../tensor/payload.ts";
import { tensor } from "../testing/calls.ts";
import { DECOUPLED, Repository } from "../testing/step-model.ts";

const SPLITTING = `max_batch_size: 100000 ${X_TO_Y}
  parameters { key: "despina.split_batches" value { string_value: "true" } }`;

let repository, model;

beforeEach(() => {
  repository = new Repository();
  model = repository.add("a");
});

afterEach(() => assert.equal(repository.memory.leasesOut, 0));

const upTo = (count) => Array.from({ length: count }, (_, index) => index);

const link = () => repository.link("e", [step("a", "X", "Y")], SPLITTING);

function send(rows, ensemble = link()) {
  const input = { ...tensor("X", 0, [rows, 1]), data: Buffer.from(Int32Array.from(upTo(rows)).buffer) };
  return ensemble.send(0, { inputs: [input] });
}

function rowsOf(client) {
  const [{ shape, data }] = client.responses[0].outputs;
  return upTo(shape[0]).map((row) => flatten(data).readInt32LE(4 * row));
}

test("rows run 64 at a time, end in any order, and come back in their own", () => {
  const client = send(80);
  assert.equal(model.open.length, 64);
  while (!client.ended) {
    const call = model.open.at(-1);
    call.respond(repository.memory.response({ Y: 2 * model.seen[model.calls.indexOf(call)].X }), true);
  }
  assert.deepEqual(
    rowsOf(client),
    upTo(80).map((x) => 2 * x),
  );
});

test("a newcomer gets an equal share of those places at once, and only a large request's rows are bulk", () => {
  const ensemble = link();
  const clients = [send(100, ensemble), send(32, ensemble)];
  assert.deepEqual(
    model.open.map(({ context }) => context.bulk === true),
    upTo(64 + 32).map((at) => at < 64),
  );
  while (!clients[1].ended) model.open.at(-1).respond(repository.memory.response({ Y: 0 }), true);
  assert.equal(model.open.length, 64);
  while (model.open.length > 0) model.answer({ Y: 0 });
  assert.equal(clients[0].outcome, "OK");
  send(100, ensemble);
  assert.equal(model.open.length, 64);
});

test("rows that end at once do not pile up on the stack", () => {
  model.computes(({ X }) => ({ Y: X }));
  assert.deepEqual(rowsOf(send(10_000)), upTo(10_000));
});

for (const [outcome, stop] of [
  ["INVALID_ARG", () => model.open[3].fail(invalid("no"))],
  ["CANCELLED", (client) => client.call.cancel()],
]) {
  test(`${outcome} cancels the rows under way, starts no more, and waits for them`, () => {
    const client = send(80);
    stop(client);
    assert.ok(model.open.every((call) => call.cancelled));
    while (model.open.length > 0) {
      assert.equal(client.outcome, undefined);
      model.answer({ Y: 1 });
    }
    assert.deepEqual([client.outcome, model.calls.length], [outcome, 64]);
  });
}

test("outputs of different shapes are an error", () => {
  model.computes(({ X }) => ({ Y: tensor("Y", X, [1, X + 1]) }));
  assert.match(send(2).error.message, /cannot be joined: \[1,1\] and \[1,2\]/);
});

test("a decoupled step is refused", () => {
  repository.add("stream", DECOUPLED);
  assert.throws(() => repository.link("e", [step("stream", "X", "Y")], SPLITTING), /despina.split_batches/);
});
