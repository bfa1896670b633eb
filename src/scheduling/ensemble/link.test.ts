import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { invalid } from "../../base/status.ts";
import { step, tensorSpec } from "../../config/testing/configs.ts";
import { valuesOf } from "../testing/calls.ts";
import { BATCHED, DECOUPLED, Repository } from "../testing/step-model.ts";

const W = tensorSpec("input", "W");
const STREAM_LENGTH = 2;
const combine = ({ X, W }, index) => (3 * X + 5 * W + index) % 1_000_003;

const node = fc.record({
  model: fc.constantFrom("plain", "plain", "eager", "nested", "stream"),
  x: fc.nat(),
  w: fc.nat(),
  isOutput: fc.boolean(),
});
const move = fc.record({
  kind: fc.constantFrom("send", "send", ...Array(10).fill("answer"), "fail", "cancel", "pause"),
  pick: fc.nat(999),
});

/** A sound graph. Each tensor knows its stream, and every value that it takes for an input. */
function graphOf(nodes) {
  const tensors = [{ name: "X", stream: undefined, values: (x) => [x] }];
  const steps = nodes.map(({ model, x, w, isOutput }, index) => {
    const first = tensors[x % tensors.length];
    const peers = tensors.filter(({ stream }) => stream === first.stream);
    const second = peers[w % peers.length];
    first.isRead = second.isRead = true;
    const counts = [...Array(model === "stream" ? STREAM_LENGTH : 1).keys()];
    const values = (input) => {
      const others = second.values(input);
      return first
        .values(input)
        .flatMap((X, at) => counts.map((count) => combine({ X, W: others[at] }, count)));
    };
    tensors.push({ name: `t${index}`, stream: model === "stream" ? index : first.stream, values, isOutput });
    return step(model, { X: first.name, W: second.name }, `t${index}`);
  });
  return { steps, outputs: tensors.filter(({ isRead, isOutput }) => isOutput || !isRead) };
}

function play({ steps, outputs }, limit, moves) {
  const repository = new Repository();
  const models = [repository.add("plain", BATCHED + W), repository.add("stream", DECOUPLED + W)];
  repository.add("eager", BATCHED + W).computes((inputs) => ({ Y: combine(inputs, 0) }));
  repository.link("nested", [step("plain", { X: "X", W: "W" }, "Y")], BATCHED + W);
  const ports = tensorSpec("input", "X") + outputs.map(({ name }) => tensorSpec("output", name)).join("");
  const { send } = repository.link(
    "e",
    [...steps, `max_inflight_requests: ${limit}`],
    `max_batch_size: 4 ${ports}`,
  );

  const requests = [];
  const answered = new Map();
  const working = () => models.flatMap(({ open }) => open).filter(({ paused }) => !paused);
  function answer(call) {
    const count = answered.get(call) ?? 0;
    answered.set(call, count + 1);
    const streams = models[1].calls.includes(call);
    if (call.cancelled && count % 2 === 1) call.abandon();
    else if (count === STREAM_LENGTH) call.respond(undefined, true);
    else
      call.respond(
        repository.memory.response({ Y: combine(valuesOf(call.request.inputs), count) }),
        !streams,
      );
  }
  let disturbed = false;
  for (const { kind, pick } of moves) {
    const choose = (items) => items[pick % items.length];
    const call = choose(working());
    if (kind === "send") {
      const wanted = outputs.filter((_, bit) => pick & (1 << bit) || bit === pick % outputs.length);
      requests.push({ x: pick, wanted, client: send(pick, { outputs: wanted.map(({ name }) => name) }) });
    }
    if (kind === "answer" && call) answer(call);
    if (kind === "fail") call?.fail(invalid("broken"));
    if (kind === "cancel") choose(requests)?.client.call.cancel();
    if (kind === "pause") choose(requests)?.client.call.setPaused(pick % 3 > 0);
    disturbed ||= kind === "fail" || kind === "cancel";
  }
  for (const { client } of requests) client.call.setPaused(false);
  while (working().length > 0) answer(working()[0]);
  return { requests, disturbed, repository };
}

test("in any graph, whatever happens, each call ends once with the right values and every lease is back", () => {
  const graphs = fc.array(node, { minLength: 1, maxLength: 6 });
  const property = fc.property(
    graphs,
    fc.nat(2),
    fc.array(move, { maxLength: 40, size: "max" }),
    (nodes, limit, moves) => {
      const { requests, disturbed, repository } = play(graphOf(nodes), limit, moves);
      for (const { x, wanted, client } of requests) {
        assert.ok(client.ended && (disturbed || !client.error));
        for (const { name, values } of wanted) {
          const received = client.values.flatMap((response) => response[name] ?? []);
          if (client.error) assert.ok(received.every((value) => values(x).includes(value)));
          else assert.deepEqual(received.toSorted(), values(x).toSorted());
        }
      }
      assert.deepEqual(
        [...repository.models.values()].flatMap(({ open }) => open),
        [],
      );
      assert.equal(repository.memory.leasesOut, 0);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 200 });
});
