/** What is peculiar to the Python worker. conformance.test.ts has what all workers share. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { Bench, callWith, ECHO, valuesOf } from "../backends/python/testing/bench.ts";
import { packStrings } from "../tensor/strings.ts";

const DECOUPLED = "model_transaction_policy { decoupled: true }";
const large = (value) => new Array(100_000).fill(value);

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

test("a model that holds the interpreter still shows its stack", async (t) => {
  const bench = new Bench(t);
  const { instance, send } = await bench.start(`
import ctypes
class TritonPythonModel:
    def execute(self, requests):
        pb.Logger.log_info("entering")
        while True:
            ctypes.PyDLL(None).sleep(600)
`);
  const call = send([0]);
  await bench.logged(/entering/);
  while (!/model\.py", line \d+ in execute/.test(await instance.stackTrace()));
  instance.kill(new Error("enough"));
  await call.last;
});
