/** What every worker must do, whatever its runtime. Each case runs against real processes of each kind. */
import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { test } from "node:test";
import { Bench, callWith, isAlive, valuesOf } from "../backends/python/testing/bench.ts";
import { StatusError } from "../base/status.ts";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { MAX_BYTES_AHEAD } from "./instance.ts";
import { NODE_MODELS, NodeBench, PYTHON_MODELS } from "./testing/models.ts";

const DECOUPLED = "model_transaction_policy { decoupled: true }";
const large = (value) => new Array(100_000).fill(value);

for (const [how, BenchClass, models, options] of [
  ["Python", Bench, PYTHON_MODELS, {}],
  ["Python, served without koffi", Bench, PYTHON_MODELS, { libc: false }],
  ["Node.js", NodeBench, NODE_MODELS, {}],
]) {
  const open = (t, more) => new BenchClass(t, { ...options, ...more });

  test(`${how}: batches of small and large tensors are answered in order`, async (t) => {
    const { instance, executions } = await open(t).start(models.echo);
    const given = [[1], large(2), [], large(3), [4, 5]];
    const calls = given.map(callWith);
    instance.execute(calls.slice(0, 2));
    instance.execute(calls.slice(2));
    const responses = await Promise.all(calls.map((call) => call.last));
    assert.deepEqual(responses.map(valuesOf), given);
    assert.deepEqual(
      executions.map(({ batch }) => batch.length),
      [2, 3],
    );
    assert.equal(instance.openCalls, 0);
    for (const { lease } of responses) lease?.[Symbol.dispose]();
  });

  test(`${how}: a crash fails what had started and gives back what was sent ahead`, async (t) => {
    const bench = open(t);
    const { send, death } = await bench.start(models.gated(true));
    const [fatal, ...ahead] = [send([0]), send([1]), send([2])];
    bench.openGate();
    const { cause, unstarted } = await death;
    assert.match(cause.message, /model 'm' exited with status 3/);
    assert.equal((await fatal.last).error, cause);
    assert.deepEqual(unstarted, [[ahead[0]], [ahead[1]]]);
    assert.ok(ahead.every((call) => !call.ended && !call.holder));
  });

  test(`${how}: an instance shows that it has finished before its answer is read`, async (t) => {
    const bench = open(t);
    const { instance, send } = await bench.start(models.gated());
    const call = send([0]);
    await bench.logged(/at the gate/);
    assert.equal(instance.hasFinished(), false);
    bench.openGate();
    const deadline = Date.now() + 30_000;
    while (!instance.hasFinished() && Date.now() < deadline);
    assert.deepEqual([instance.hasFinished(), call.ended], [true, false]);
    await call.last;
  });

  test(`${how}: a second recall lets go of what was sent ahead, and it never runs`, async (t) => {
    const bench = open(t);
    const { instance, send, ask } = await bench.start(models.gated());
    const [, ...ahead] = [send([0]), send([1]), send([2])];
    await bench.logged(/at the gate/);
    assert.deepEqual(instance.recall(), []);
    assert.deepEqual(instance.recall(), [[ahead[0]], [ahead[1]]]);
    assert.deepEqual(instance.recall(), []);
    bench.openGate();
    assert.deepEqual(await ask([3]), [3]);
    assert.ok(ahead.every((call) => !call.ended && !call.holder));
    assert.deepEqual(await bench.logged(/ran [12]/, 0), []);
    assert.equal(instance.openCalls, 0);
  });

  test(`${how}: a batch that is skipped after one recall is left with no holder`, async (t) => {
    const bench = open(t);
    const { instance, send, ask, executions } = await bench.start(models.gated());
    const [, skipped] = [send([0]), send([1])];
    await bench.logged(/at the gate/);
    instance.recall();
    bench.openGate();
    await ask([2]);
    assert.deepEqual(executions[1], { batch: [skipped], times: undefined });
    assert.ok(!skipped.ended && !skipped.holder);
  });

  test(`${how}: skipped batches come back together and in order, and none may overtake them`, async (t) => {
    const bench = open(t);
    const { instance, send, ask, executions } = await bench.start(models.gated());
    const [, ...skipped] = [send([0]), send([1]), send([2])];
    await bench.logged(/at the gate/);
    assert.equal(instance.hasEnoughAhead, false);
    instance.recall();
    assert.equal(instance.hasEnoughAhead, true);
    bench.openGate();
    await ask([3]);
    assert.deepEqual(executions[1], { batch: skipped, times: undefined });
  });

  test(`${how}: after a large answer an instance takes few batches ahead, until its answers are small again`, async (t) => {
    const { instance, send, ask } = await open(t).start(models.echo);
    const takenAhead = async () => {
      const calls = [];
      while (calls.length < 32 && !instance.hasEnoughAhead) calls.push(send([1]));
      await Promise.all(calls.map((call) => call.last));
      return calls.length;
    };
    await ask(new Array(MAX_BYTES_AHEAD / 4 / 4).fill(1));
    assert.ok((await takenAhead()) <= 5);
    for (let each = 0; each < 20; each++) await ask([1]);
    assert.ok((await takenAhead()) >= 31);
  });

  test(`${how}: a call that was sent ahead and cancelled never runs`, async (t) => {
    const bench = open(t);
    const { send, executions } = await bench.start(models.gated());
    const [, cancelled, last] = [send([0]), send([1]), send([2])];
    await bench.logged(/at the gate/);
    cancelled.cancel();
    assert.equal((await cancelled.last).error.code, "CANCELLED");
    bench.openGate();
    await last.last;
    assert.deepEqual(await bench.logged(/ran/), ["info: ran 0", "info: ran 2"]);
    assert.equal(executions[1].times, undefined);
  });

  test(`${how}: a response in shared memory outlives later responses, and its worker`, async (t) => {
    const { instance, send, ask } = await open(t).start(models.echo);
    const held = await send(large(1)).last;
    using _lease = held.lease;
    assert.ok(held.lease);
    assert.deepEqual(await ask(large(2)), large(2));
    await instance[Symbol.asyncDispose]();
    await new Promise(setImmediate);
    assert.equal(isAlive(instance.pid), false);
    assert.deepEqual(valuesOf(held), large(1));
  });

  test(`${how}: shared memory does not grow with use, and shrinks once it is idle`, {
    skip: process.platform !== "linux" || options.libc === false,
  }, async (t) => {
    const clock = new FakeClock();
    const { instance, ask } = await open(t, { clock }).start(models.echo);
    const heldBytes = () => 512 * statSync(`/proc/${instance.pid}/fd/5`).blocks;
    for (let run = 0; run < 20; run++) await ask(large(run));
    assert.ok(heldBytes() < 5 * 512 * 1024, `${heldBytes()} bytes are held`);
    while (clock.pendingTimers > 0) {
      clock.advanceUs(5_000_000);
      await instance.isReady(); // Answered after the trim.
    }
    assert.ok(heldBytes() <= 64 * 1024, `${heldBytes()} bytes are held`);
    assert.deepEqual(await ask(large(9)), large(9));
  });

  if (options.libc === false) continue; // The rest does not touch shared memory.

  test(`${how}: ids and parameters arrive exactly, and the model's errors, log and metrics come back`, async (t) => {
    const bench = open(t);
    const { instance, send } = await bench.start(models.reporter);
    const call = callWith([1]);
    const parameters = new Map(Object.entries({ on: true, huge: 2n ** 63n - 1n, text: "é" }));
    call.request = { ...call.request, id: "mine", parameters };
    instance.execute([call]);
    assert.deepEqual((await call.last).parameters, new Map([...parameters, ["id", "mine"]]));
    const { error } = await send([0]).last;
    assert.deepEqual([error.code, error.message], ["INVALID_ARG", "zero"]);
    assert.match(bench.metrics(), /^seen_total 2$/m);
    assert.equal(await instance.isReady(), false);
    await instance[Symbol.asyncDispose]();
    assert.deepEqual(bench.log.lines, ["warn: finalized"]);
    assert.doesNotMatch(bench.metrics(), /seen_total/);
  });

  test(`${how}: a paused stream waits until it is resumed or cancelled, and loses nothing`, async (t) => {
    const { instance, send } = await open(t).start(models.endless, DECOUPLED);
    const call = send([0]);
    await call.first;
    call.setPaused(true);
    assert.equal(await instance.isReady(), false);
    call.setPaused(false);
    while (!(await instance.isReady()));
    call.setPaused(true);
    call.cancel();
    await call.last;
    const values = call.responses.filter(({ error }) => error?.code !== "CANCELLED").flatMap(valuesOf);
    assert.deepEqual(values, [...values.keys()]);
  });

  test(`${how}: a fault of the server on the way back ends the call, and is not blamed on the worker`, async (t) => {
    for (const [model, settings] of [[models.echo], [models.endless, DECOUPLED]]) {
      const bench = open(t);
      const { instance, send } = await bench.start(model, settings);
      const call = send([1]);
      const { respond } = call.responder;
      call.responder = {
        respond(response, final) {
          if (!response.error) throw new TypeError("a bug of ours");
          respond(response, final);
        },
      };
      assert.equal((await call.last).error.code, "INTERNAL");
      const [line] = await bench.logged(/^error: the server failed/);
      assert.match(line, /TypeError: a bug of ours\n.*conformance\.test\.ts/);
      const next = send([2]);
      assert.equal((await next.first).error, undefined);
      next.cancel();
      await next.last;
      assert.ok(isAlive(instance.pid));
    }
  });

  test(`${how}: a worker that is stuck says what it can, and a kill fails its call with the given cause`, async (t) => {
    for (const [model, expected] of [
      [models.gated(), models.whenBlocked],
      [models.awaiting, models.whenAwaiting],
    ]) {
      const bench = open(t);
      const { instance, send } = await bench.start(model);
      const call = send([0]);
      await bench.logged(/at the gate/);
      while (!expected.test(await instance.stackTrace()));
      const cause = new StatusError("INTERNAL", "too slow");
      instance.kill(cause);
      assert.equal((await call.last).error, cause);
    }
  });

  test(`${how}: a worker that writes nonsense to its socket is ended`, async (t) => {
    const { send } = await open(t).start(models.nonsense);
    assert.match((await send([0]).last).error.message, /broke the protocol/);
  });
}
