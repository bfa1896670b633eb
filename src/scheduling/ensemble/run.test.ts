import assert from "node:assert/strict";
import { afterEach, beforeEach, test } from "node:test";
import { invalid, StatusError } from "../../base/status.ts";
import { MAX_STEPS } from "../../config/checks/ensemble.ts";
import { step, tensorSpec, X_TO_Y } from "../../config/testing/configs.ts";
import { SEQUENCE_END, SEQUENCE_START } from "../../contract/inference.ts";
import { MAX_HELD_BYTES } from "../response-order.ts";
import { outcomes, tensor } from "../testing/calls.ts";
import { BATCHED, DECOUPLED, Repository } from "../testing/step-model.ts";

const WITH_Z = BATCHED + tensorSpec("output", "Z");
const OPTIONAL_W = BATCHED + tensorSpec("input", "W", "dims: -1 optional: true");
const CHAIN = [step("b", "t", "Y"), step("a", "X", "t")];
const FORK = [step("a", "X", "Y"), step("b", "X", "Z")];
const STREAM = [step("stream", "X", "t"), step("a", "t", "Y")];

let repository, a, b, pair, stream;

beforeEach(() => {
  repository = new Repository();
  a = repository.add("a");
  b = repository.add("b");
  pair = repository.add("pair", OPTIONAL_W);
  stream = repository.add("stream", DECOUPLED);
});

afterEach(() => assert.equal(repository.memory.leasesOut, 0));

test("steps run in the order of their data, and a tensor goes back when its last reader has ended", () => {
  const steps = [step("pair", { X: "l", W: "t" }, "Y"), step("b", "t", "l"), step("a", "X", "t")];
  const client = repository.link("e", steps).send(1);
  a.answer({ Y: 2 });
  b.answer({ Y: 3 });
  assert.equal(repository.memory.leasesOut, 2);
  pair.answer({ Y: 4 });
  assert.deepEqual([a.seen, b.seen, pair.seen], [[{ X: 1 }], [{ X: 2 }], [{ X: 3, W: 2 }]]);
  assert.deepEqual([client.values, client.outcome], [[{ Y: 4 }], "OK"]);
});

test("branches run side by side, and requests overtake one another", () => {
  const { send } = repository.link("e", FORK, WITH_Z);
  const clients = [send(1), send(2)];
  for (const model of [a, b]) model.open[1].respond(repository.memory.response({ Y: 20 }), true);
  assert.deepEqual(outcomes(clients), [undefined, "OK"]);
  for (const model of [b, a]) model.answer({ Y: 10 });
  assert.deepEqual(clients[0].values, [{ Y: 10, Z: 10 }]);
});

test("any subset of the outputs runs only the steps, and asks only for the tensors, that it needs", () => {
  const both = repository.add("both", WITH_Z).computes(({ X }) => ({ Y: X + 1, Z: X * 2 }));
  a.computes(({ X }) => ({ Y: -X }));
  const steps = [step("both", "X", { Y: "A", Z: "B" }), step("a", "A", "C"), step("a", "B", "D")];
  const expected = { A: 6, B: 10, C: -6, D: -10 };
  const ports = Object.keys(expected).map((name) => tensorSpec("output", name));
  const { send } = repository.link(
    "e",
    steps,
    `max_batch_size: 4 ${tensorSpec("input", "X")} ${ports.join("")}`,
  );
  for (let bits = 1; bits < 16; bits++) {
    const wanted = Object.entries(expected).filter((_, bit) => bits & (1 << bit));
    const outputs = wanted.map(([name]) => name);
    a.calls.length = 0;
    assert.deepEqual(send(5, { outputs }).values, [Object.fromEntries(wanted)]);
    assert.equal(a.calls.length, outputs.filter((name) => name > "B").length);
    assert.deepEqual(
      both.calls.at(-1).request.outputs.toSorted(),
      [..."YZ"].filter((_, bit) => bits & (5 << bit)),
    );
  }
});

test("a tensor that the request or a step left out is left out for the next step", () => {
  const steps = [step("pair", { X: "X", W: "W" }, "t"), step("pair", { X: "X", W: "t" }, "Y")];
  pair.computes(() => ({}));
  assert.equal(repository.link("e", steps, OPTIONAL_W).send(1).outcome, "OK");
  assert.deepEqual(pair.seen, [{ X: 1 }, { X: 1 }]);
});

test("the batch dimension is added or dropped between models that differ in having one", () => {
  const single = repository.add("single", X_TO_Y).computes(() => ({ Y: tensor("Y", 2, [3]) }));
  const whole = repository.add("whole", X_TO_Y.replaceAll("-1", "[-1, -1]"));
  const client = repository
    .link("e", [step("single", "X", "t"), step("a", "t", "u"), step("whole", "u", "Y")])
    .send(1);
  a.answer({ Y: tensor("Y", 3, [1, 4]) });
  whole.answer({ Y: tensor("Y", 4, [1, 5]) });
  const shapes = [single, a, whole].map(({ calls }) => calls[0].request.inputs[0].shape);
  assert.deepEqual([...shapes, client.responses[0].outputs[0].shape], [[1], [1, 3], [1, 4], [1, 5]]);
});

test("an ensemble can be a step, even one that returns its own input", () => {
  a.computes(({ X }) => ({ Y: X + 1 }));
  repository.link("inner", [step("a", "X", "Y")], BATCHED + tensorSpec("output", "X"));
  const steps = [step("a", "X", "t"), step("inner", "t", { Y: "Y", X: "Z" })];
  assert.deepEqual(repository.link("outer", steps, WITH_Z).send(1).values, [{ Y: 3, Z: 2 }]);
});

test("the id, parameters, priority, timeout, sequence and caller reach each step, which has its own trace", () => {
  const events = [];
  const child = (model) => ({ end: () => events.push(`${model} ended`) });
  const fields = {
    id: "job",
    parameters: new Map([["k", 1n]]),
    priority: 2,
    timeoutUs: 9,
    sequenceId: "s",
    flags: 1,
  };
  const caller = {};
  repository.link("e", CHAIN).send(1, fields, { caller, trace: { child } });
  for (const model of [a, b]) {
    model.answer({ Y: 1 });
    const [{ request, context }] = model.calls;
    assert.deepEqual({ ...request, ...fields }, request);
    assert.equal(context.caller, caller);
  }
  assert.deepEqual(events, ["a ended", "b ended"]);
});

test("a sequence is open from its first request, before that has reached the stateful step", () => {
  const linked = repository.link("e", CHAIN);
  linked.send(1, { sequenceId: 7n, flags: SEQUENCE_START });
  assert.deepEqual([7n, 8n].map(linked.hasOpenSequence), [true, false]);
  for (const model of [a, b]) model.answer({ Y: 1 });
  assert.equal(linked.hasOpenSequence(7n), false);
  b.hasOpenSequence = (id) => id === 7n;
  assert.equal(linked.hasOpenSequence(7n), true);
});

test("a step's error keeps its code, cancels the other branches, and comes once they have ended", () => {
  const client = repository.link("e", FORK, WITH_Z).send(1);
  a.open[0].fail(new StatusError("NOT_FOUND", "misplaced"));
  assert.deepEqual([b.calls[0].cancelled, client.outcome], [true, undefined]);
  b.answer({ Y: 1 });
  assert.deepEqual([client.outcome, client.error.message], ["NOT_FOUND", "in ensemble 'e', misplaced"]);
});

test("an error in one branch does not cancel, and so end, another branch's sequence", () => {
  repository.link("e", FORK, WITH_Z).send(1, { sequenceId: 7n });
  a.open[0].fail(invalid("no"));
  assert.equal(b.calls[0].cancelled, false);
});

test("a step that refuses its call, or ends without a response, fails the request", () => {
  const { send } = repository.link("e", CHAIN);
  const silent = send(1);
  a.answer(undefined);
  assert.match(silent.error.message, /step 1 \(model 'a'\) ended without a response/);
  b.submit = () => {
    throw invalid("wrong shape");
  };
  const refused = send(1);
  a.answer({ Y: 1 });
  assert.match(refused.error.message, /wrong shape/);
});

test("cancellation reaches the running steps, nested or not, and no later step starts", () => {
  repository.link("inner", CHAIN);
  const client = repository.link("outer", [step("inner", "X", "Y")]).send(1);
  client.call.cancel();
  assert.deepEqual([a.calls[0].cancelled, client.outcome], [true, undefined]);
  a.answer({ Y: 1 });
  assert.deepEqual([b.seen, client.outcome], [[], "CANCELLED"]);
});

test("a request that the server aborts gets the server's reason, not that it was cancelled", () => {
  const client = repository.link("e", CHAIN).send(1);
  const reason = new StatusError("UNAVAILABLE", "time is up");
  client.call.abort(reason);
  a.open[0].abandon();
  assert.equal(client.error, reason);
});

test("the longest chain allowed runs even if every step answers at once", () => {
  const name = (index) => (index === 0 ? "X" : index === MAX_STEPS ? "Y" : `t${index}`);
  const steps = Array.from({ length: MAX_STEPS }, (_, index) => step("a", name(index), name(index + 1)));
  a.computes(({ X }) => ({ Y: X + 1 }));
  assert.deepEqual(repository.link("e", steps).send(0).values, [{ Y: MAX_STEPS }]);
});

test("each response of a decoupled step flows on at once, and the stream ends when all steps have", () => {
  const { send } = repository.link("e", STREAM);
  const client = send(1);
  for (const Y of [1, 2]) stream.answer({ Y }, false);
  a.answer({ Y: 10 });
  stream.answer(undefined);
  assert.deepEqual([client.values, client.outcome], [[{ Y: 10 }], undefined]);
  a.answer({ Y: 20 });
  assert.deepEqual([client.values, client.outcome], [[{ Y: 10 }, { Y: 20 }], "OK"]);

  const empty = send(1);
  stream.answer(undefined);
  assert.deepEqual([empty.values, empty.outcome], [[], "OK"]);
});

test("the branches of a stream rejoin by response and keep its order, even if they answer out of order", () => {
  const steps = [step("stream", "X", "t"), step("a", "t", "u"), step("pair", { X: "t", W: "u" }, "Y")];
  pair.computes(({ X, W }) => ({ Y: X + W }));
  const client = repository.link("e", steps).send(1);
  for (const Y of [1, 2]) stream.answer({ Y }, Y === 2);
  a.open[1].respond(repository.memory.response({ Y: 20 }), true);
  a.answer({ Y: 10 });
  assert.deepEqual(client.values, [{ Y: 11 }, { Y: 22 }]);
});

test("an output that comes once is a response of its own beside those of a stream", () => {
  const client = repository.link("e", [step("stream", "X", "Y"), step("a", "X", "Z")], WITH_Z).send(1);
  stream.answer({ Y: 1 }, false);
  a.answer({ Y: 9 });
  stream.answer({ Y: 2 });
  assert.deepEqual([client.values, client.outcome], [[{ Y: 1 }, { Z: 9 }, { Y: 2 }], "OK"]);
});

test("a step's response parameters can turn its stream into a sequence", () => {
  a.computes(() => ({ Y: 0 }));
  const client = repository.link("e", STREAM).send(1);
  const mark = (flag) =>
    new Map([
      ["sequence_id", 4n],
      [flag, true],
    ]);
  stream.answer({ Y: 1 }, false, mark("sequence_start"));
  stream.answer({ Y: 2 }, false, mark("sequence_end"));
  stream.answer({ Y: 3 }, true, new Map([["sequence_id", 1.5]]));
  assert.deepEqual(
    a.calls.map(({ request }) => [request.sequenceId, request.flags]),
    [
      [4n, SEQUENCE_START],
      [4n, SEQUENCE_END],
    ],
  );
  assert.match(client.error.message, /'sequence_id' must be an integer or a string/);
});

test("a reader that falls behind pauses the decoupled steps, and a cancellation lets them go on", () => {
  const { call } = repository.link("e", STREAM).send(1);
  call.setPaused(true);
  assert.equal(stream.calls[0].paused, true);
  call.cancel();
  assert.equal(stream.calls[0].paused, false);
});

test("max_inflight_requests bounds each step across requests, and a waiting request can be cancelled", () => {
  const { send } = repository.link("e", [...CHAIN, "max_inflight_requests: 2"]);
  const clients = [1, 2, 3, 4].map((x) => send(x));
  clients[2].call.cancel();
  assert.deepEqual([a.open.length, clients[2].outcome], [2, "CANCELLED"]);
  for (const Y of [1, 2, 4]) a.answer({ Y });
  assert.deepEqual([a.seen.at(-1), b.open.length], [{ X: 4 }, 2]);
  for (const Y of [1, 2, 4]) b.answer({ Y });
  assert.deepEqual(outcomes(clients), ["OK", "OK", "CANCELLED", "OK"]);
});

test("max_inflight_requests pauses a stream while its responses wait for the next step", () => {
  repository.link("e", [...STREAM, "max_inflight_requests: 1"]).send(1);
  const [producer] = stream.calls;
  stream.answer({ Y: 1 }, false);
  assert.equal(producer.paused, false);
  stream.answer({ Y: 2 }, false);
  assert.equal(producer.paused, true);
  a.answer({ Y: 1 });
  assert.equal(producer.paused, false);
  a.answer({ Y: 2 });
});

test("a stream is not paused for a step that needs the same model", () => {
  repository
    .link("e", [step("stream", "X", "t"), step("stream", "t", "Y"), "max_inflight_requests: 1"])
    .send(1);
  for (const Y of [1, 2]) stream.answer({ Y }, false);
  assert.equal(stream.calls[0].paused, false);
  while (stream.open.length > 0) stream.answer(undefined);
});

test("a stream keeps its order through a step that streams too, and an error comes after what preceded it", () => {
  const words = repository.add("words", DECOUPLED);
  const client = repository.link("e", [step("stream", "X", "t"), step("words", "t", "Y")]).send(1);
  for (const Y of [1, 2, 3]) stream.answer({ Y }, Y === 3);
  const [first, second, third] = words.calls;
  third.fail(invalid("no"));
  second.respond(repository.memory.response({ Y: 20 }), true);
  first.respond(repository.memory.response({ Y: 10 }), false);
  assert.deepEqual([client.values, client.outcome], [[{ Y: 10 }], undefined]);
  first.respond(repository.memory.response({ Y: 11 }), true);
  assert.deepEqual([client.values, client.outcome], [[{ Y: 10 }, { Y: 11 }, { Y: 20 }], "INVALID_ARG"]);
});

test("a paused request pauses its plain steps too, and holds no place under max_inflight_requests", () => {
  const free = repository.link("free", CHAIN).send(1).call;
  free.setPaused(true);
  assert.equal(a.calls[0].paused, true);
  a.answer({ Y: 1 });
  assert.equal(b.calls[0].paused, true);
  b.answer({ Y: 1 });

  const { send } = repository.link("e", [step("a", "X", "Y"), "max_inflight_requests: 1"]);
  const clients = [1, 2, 3].map((x) => send(x));
  for (const { call } of clients.slice(0, 2)) call.setPaused(true);
  assert.equal(a.open[0].paused, false);
  for (const Y of [1, 3]) a.answer({ Y });
  assert.deepEqual([outcomes(clients), a.open.length], [["OK", undefined, "OK"], 0]);
  clients[1].call.setPaused(false);
  a.answer({ Y: 2 });
  assert.deepEqual(clients[1].values, [{ Y: 2 }]);
});

test("later inputs of a streaming step are paused while too much of them waits for the first", () => {
  const words = repository.add("words", DECOUPLED);
  const client = repository.link("e", [step("stream", "X", "t"), step("words", "t", "Y")]).send(1);
  for (const Y of [1, 2, 3]) stream.answer({ Y }, Y === 3);
  const paused = () => words.open.map((call) => call.paused);
  words.calls[2].respond(repository.memory.response({ Y: tensor("Y", 3, [1, MAX_HELD_BYTES / 4]) }), false);
  assert.deepEqual(paused(), [false, true, true]);
  words.answer({ Y: 1 });
  assert.deepEqual(paused(), [false, true]);
  words.answer({ Y: 2 });
  assert.deepEqual(paused(), [false]);
  words.answer(undefined);
  assert.deepEqual([client.values, client.outcome], [[{ Y: 1 }, { Y: 2 }, { Y: 3 }], "OK"]);
});

test("a stream that waits for its client lends its place under max_inflight_requests", () => {
  const { send } = repository.link("e", [step("stream", "X", "Y"), "max_inflight_requests: 1"]);
  const clients = [1, 2, 3].map((x) => send(x));
  clients[0].call.setPaused(true);
  assert.equal(stream.open.length, 2);
  clients[0].call.setPaused(false);
  stream.answer(undefined);
  assert.equal(stream.calls.length, 2);
  for (let left = 2; left > 0; left--) stream.answer(undefined);
  assert.deepEqual(outcomes(clients), ["OK", "OK", "OK"]);
});
