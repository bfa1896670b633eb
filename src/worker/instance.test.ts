import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { test } from "node:test";
import { Bench, callWith, ECHO, isAlive, valuesOf } from "../backends/python/testing/bench.ts";
import { StatusError } from "../base/status.ts";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { packStrings } from "../tensor/strings.ts";

const DECOUPLED = "model_transaction_policy { decoupled: true }";
const large = (value) => new Array(100_000).fill(value);

/** Waits at the gate if X is 0, and then dies if `fatal`. */
const gated = (fatal = false) => `
class TritonPythonModel:
    def execute(self, requests):
        pb.Logger.log_info(f"ran {x(requests[0])[0]}")
        if x(requests[0])[0] == 0:
            gate()
            ${fatal ? "os._exit(3)" : "pass"}
        return [reply(x(request)) for request in requests]
`;

for (const [how, options] of [
  ["with koffi", {}],
  ["without koffi", { libc: false }],
]) {
  test(`${how}, batches of small and large tensors are answered in order`, async (t) => {
    const { instance, executions } = await new Bench(t, options).start(ECHO);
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

  test(`${how}, a crash fails what had started and gives back what was sent ahead`, async (t) => {
    const bench = new Bench(t, options);
    const { send, death } = await bench.start(gated(true));
    const [fatal, ...ahead] = [send([0]), send([1]), send([2])];
    bench.openGate();
    const { cause, unstarted } = await death;
    assert.match(cause.message, /model 'm' exited with status 3/);
    assert.equal((await fatal.last).error, cause);
    assert.deepEqual(unstarted, [[ahead[0]], [ahead[1]]]);
    assert.ok(ahead.every((call) => !call.ended && !call.holder));
  });

  test(`${how}, an instance shows that it has finished before its answer is read`, async (t) => {
    const bench = new Bench(t, options);
    const { instance, send } = await bench.start(gated());
    const call = send([0]);
    await bench.logged(/at the gate/);
    assert.equal(instance.hasFinished(), false);
    bench.openGate();
    const deadline = Date.now() + 30_000;
    while (!instance.hasFinished() && Date.now() < deadline);
    assert.deepEqual([instance.hasFinished(), call.ended], [true, false]);
    await call.last;
  });

  test(`${how}, a second recall lets go of what was sent ahead, and it never runs`, async (t) => {
    const bench = new Bench(t, options);
    const { instance, send, ask } = await bench.start(gated());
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

  test(`${how}, a batch that is skipped after one recall is left with no holder`, async (t) => {
    const bench = new Bench(t, options);
    const { instance, send, ask, executions } = await bench.start(gated());
    const [, skipped] = [send([0]), send([1])];
    await bench.logged(/at the gate/);
    instance.recall();
    bench.openGate();
    await ask([2]);
    assert.deepEqual(executions[1], { batch: [skipped], times: undefined });
    assert.ok(!skipped.ended && !skipped.holder);
  });

  test(`${how}, a call that was sent ahead and cancelled never runs`, async (t) => {
    const bench = new Bench(t, options);
    const { send, executions } = await bench.start(gated());
    const [, cancelled, last] = [send([0]), send([1]), send([2])];
    await bench.logged(/at the gate/);
    cancelled.cancel();
    assert.equal((await cancelled.last).error.code, "CANCELLED");
    bench.openGate();
    await last.last;
    assert.deepEqual(await bench.logged(/ran/), ["info: ran 0", "info: ran 2"]);
    assert.equal(executions[1].times, undefined);
  });
}

test("a response in shared memory outlives later responses, and its worker", async (t) => {
  const { instance, send, ask } = await new Bench(t).start(ECHO);
  const held = await send(large(1)).last;
  using _lease = held.lease;
  assert.ok(held.lease);
  assert.deepEqual(await ask(large(2)), large(2));
  await instance[Symbol.asyncDispose]();
  await new Promise(setImmediate);
  assert.equal(isAlive(instance.pid), false);
  assert.deepEqual(valuesOf(held), large(1));
});

test("a model may keep a view of an input, even when a forked child lets go of it", async (t) => {
  const { ask } = await new Bench(t).start(`
class TritonPythonModel:
    kept = None
    def execute(self, requests):
        if self.kept is None:
            self.kept = x(requests[0]).reshape(10, -1)[3, :2]
        elif os.fork() == 0:
            self.kept = None
            os._exit(0)
        else:
            os.wait()
        return [reply(self.kept)]
`);
  for (const value of [1, 2, 3]) assert.deepEqual(await ask(large(value)), [1, 1]);
});

test("shared memory does not grow with use, and shrinks once it is idle", {
  skip: process.platform !== "linux",
}, async (t) => {
  const clock = new FakeClock();
  const { instance, ask } = await new Bench(t, { clock }).start(`${ECHO}
    def is_ready(self):
        return True
`);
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

test("a tensor that NumPy cannot hold fails only its own call", async (t) => {
  const { instance } = await new Bench(t).start(ECHO);
  const [sound, absurd] = [callWith([1]), callWith([])];
  absurd.request.inputs[0].shape = [0, 2 ** 40, 2 ** 40];
  instance.execute([sound, absurd]);
  assert.equal((await absurd.last).error.code, "INVALID_ARG");
  assert.deepEqual(valuesOf(await sound.last), [1]);
});

test("strings that exhaust the memory fail their own call, and are not sent to the next worker", async (t) => {
  const { instance, ask, death } = await new Bench(t).start(`${ECHO}
import despina_worker.wire

def exhaust(packed):
    if b"kill" in packed:
        os.kill(os.getpid(), 9)
    raise MemoryError

despina_worker.wire.deserialize_bytes_tensor = exhaust
`);
  const [raising, killing] = ["fail", "kill"].map((word) => {
    const call = callWith([]);
    Object.assign(call.request.inputs[0], {
      datatype: "BYTES",
      shape: [1],
      data: packStrings([word.repeat(10_000)]),
    });
    return call;
  });
  instance.execute([raising]);
  assert.match((await raising.last).error.message, /'X': the process is out of memory/);
  assert.deepEqual(await ask([1]), [1]);

  const behind = callWith([3]);
  instance.execute([killing, callWith([2])]);
  instance.execute([behind]);
  assert.deepEqual((await death).unstarted, [[behind]]);
  assert.match((await killing.last).error.message, /SIGKILL/);
});

test("a paused stream holds up its sender until it is resumed or cancelled", async (t) => {
  const { instance } = await new Bench(t).start(
    `
class TritonPythonModel:
    sent = 0
    def execute(self, requests):
        threading.Thread(target=self.stream, args=[requests[0].get_response_sender()]).start()
    def stream(self, sender):
        while not sender.is_cancelled():
            self.before = self.sent
            sender.send(reply([self.sent]))
            self.sent += 1
            time.sleep(0.001)
        sender.send(flags=1)
    def is_ready(self):
        before = self.sent
        time.sleep(0.05)
        return self.sent > before + 1
`,
    DECOUPLED,
  );
  const call = callWith([0]);
  instance.execute([call]);
  await call.first;
  call.setPaused(true);
  assert.equal(await instance.isReady(), false);
  call.setPaused(false);
  while (!(await instance.isReady()));
  call.setPaused(true);
  call.cancel();
  await call.last;
  assert.deepEqual(call.responses.flatMap(valuesOf), [...call.responses.keys()]);
});

test("a rescheduled call is no longer open here, but its old sender can still end it", async (t) => {
  const bench = new Bench(t);
  const { instance, send, rescheduled } = await bench.start(
    `
class TritonPythonModel:
    def execute(self, requests):
        requests[0].set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
        sender = requests[0].get_response_sender()
        threading.Thread(target=lambda: (gate(), sender.send(reply([7]), flags=1))).start()
`,
    DECOUPLED,
  );
  const call = send([0]);
  assert.equal(await rescheduled, call);
  assert.equal(instance.openCalls, 0);
  bench.openGate();
  assert.deepEqual(valuesOf(await call.last), [7]);
});

test("a worker that is stuck says where, and a kill fails its call with the given cause", async (t) => {
  const bench = new Bench(t);
  const { instance, send } = await bench.start(gated());
  const call = send([0]);
  await bench.logged(/at the gate/);
  let stack = "";
  while (!/model\.py", line \d+ in execute/.test(stack)) stack = await instance.stackTrace();
  const cause = new StatusError("INTERNAL", "too slow");
  instance.kill(cause);
  assert.equal((await call.last).error, cause);
});

test("a worker that writes nonsense to its socket is ended", async (t) => {
  const { send } = await new Bench(t).start(`
class TritonPythonModel:
    def execute(self, requests):
        os.write(6, bytes(64))
        gate()
`);
  assert.match((await send([0]).last).error.message, /broke the protocol/);
});
