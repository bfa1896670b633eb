import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chmodSync, existsSync, readdirSync, statSync, utimesSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { StatusError } from "../../base/status.ts";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { SPARE_EXPIRY_US } from "../spares.ts";
import { createBackends } from "../table.ts";
import { findBackendFile, PYTHON_FOLDER } from "./code.ts";
import { Bench, ECHO, isAlive } from "./testing/bench.ts";
import { setEnv } from "./testing/set-env.ts";

const THREE = "instance_group { kind: KIND_CPU count: 3 }";
const TELLS_PID = `pb.Logger.log_info(f"pid {os.getpid()}")\n`;
const pidsIn = (lines) => lines.map((line) => Number(line.split(" ").at(-1)));
const environment = (path) => `parameters { key: "EXECUTION_ENV_PATH" value { string_value: "${path}" } }`;

function writeEnvironment(bench) {
  const python = execFileSync("python3", ["-c", "import sys; print(sys.executable, end='')"]);
  chmodSync(bench.write("env/bin/python", `#!/bin/sh\nexec '${python}' "$@"`), 0o755);
  return join(bench.folder, "env");
}

test("all instances import at once, one completes the configuration, and a later one is started afresh", async (t) => {
  const bench = new Bench(t);
  const preparing = bench.prepare(
    `${TELLS_PID}gate()${ECHO}
    @staticmethod
    def auto_complete_config(config):
        pb.Logger.log_info("completing")
        config.set_max_batch_size(np.int64(4))
        return config
`,
    THREE,
  );
  const pids = pidsIn(await bench.logged(/pid/, 3));
  bench.openGate();
  const prepared = await preparing;
  assert.equal(prepared.config.maxBatchSize, 4);
  const started = await Promise.all([1, 2, 3, 4].map(() => bench.startFrom(prepared)));
  assert.deepEqual(
    started.map(({ instance }) => pids.includes(instance.pid)),
    [true, true, true, false],
  );
  assert.equal((await bench.logged(/completing/)).length, 1);
});

test("spares that nobody takes end by themselves", async (t) => {
  const clock = new FakeClock();
  const bench = new Bench(t, { clock });
  const goodbye = `import atexit; atexit.register(pb.Logger.log_info, "goodbye")\n`;
  const prepared = await bench.prepare(goodbye + ECHO);
  clock.advanceUs(SPARE_EXPIRY_US);
  await bench.logged(/goodbye/);
  assert.deepEqual(await (await bench.startFrom(prepared)).ask([5]), [5]);
});

test("an abort during the import leaves no process", async (t) => {
  const bench = new Bench(t);
  const stop = new AbortController();
  const preparing = bench.prepare(`${TELLS_PID}gate()`, THREE, stop.signal);
  const pids = pidsIn(await bench.logged(/pid/, 3));
  const reason = new StatusError("CANCELLED", "enough");
  stop.abort(reason);
  await assert.rejects(preparing, reason);
  assert.deepEqual(pids.filter(isAlive), []);
});

test("a missing Python is named, with the remedy", async (t) => {
  const bench = new Bench(t);
  setEnv(t, "PATH", bench.folder);
  await assert.rejects(bench.prepare(ECHO), /could not start 'python3'.*Install Python 3\.9/);
});

for (const [fault, code, message] of [
  ["missing", "raise ImportError('No module named numpy')", /cannot import NumPy.*pip install/],
  ["too old", "__version__ = '1.19.5'", /has NumPy 1\.19\.5.*pip install/],
]) {
  test(`a NumPy that is ${fault} is named, with the remedy`, async (t) => {
    const bench = new Bench(t);
    setEnv(t, "PYTHONPATH", dirname(bench.write("shadow/numpy.py", code)));
    await assert.rejects(bench.prepare(ECHO), message);
  });
}

test("an edit that keeps a file's size and date runs, and no bytecode is written", async (t) => {
  const bench = new Bench(t);
  for (const value of [1, 2]) {
    const file = bench.write("m/1/helper.py", `VALUE = ${value}`);
    utimesSync(file, 1000, 1000);
    const { ask } = await bench.start(`
import helper
class TritonPythonModel:
    def execute(self, requests):
        return [reply([helper.VALUE])]
`);
    assert.deepEqual(await ask([0]), [value]);
    assert.deepEqual(readdirSync(dirname(file)).sort(), ["helper.py", "model.py"]);
  }
});

test("a backend is served if its folder holds a model.py", async (t) => {
  const bench = new Bench(t, { backendDirectory: "backends" });
  for (const folder of ["backends/homemade", "backends", "outside"]) bench.write(`${folder}/model.py`, "");
  const names = ["python", "homemade", "tensorrt", "", "../outside"];
  const backendFor = createBackends({ workers: {}, backendDirectory: `${bench.folder}/backends` });
  const outcomes = await Promise.allSettled(names.map(backendFor));
  assert.deepEqual(
    outcomes.map(({ status }) => status === "fulfilled"),
    [true, true, false, false, false],
  );
});

test("our pytorch backend gives way to a user's, but not to the one in Triton's own folder", async (t) => {
  const bench = new Bench(t);
  const theirs = bench.write("pytorch/model.py", "");
  assert.equal(await findBackendFile("pytorch", bench.folder), theirs);
  bench.write("pytorch/libtriton_pytorch.so", "");
  assert.equal(await findBackendFile("pytorch", bench.folder, "model.py"), theirs);
  assert.equal(
    await findBackendFile("pytorch", bench.folder),
    join(PYTHON_FOLDER, "backends/pytorch/model.py"),
  );
});

test("a packed environment is activated, shared, and gone with its last user", async (t) => {
  const bench = new Bench(t);
  writeEnvironment(bench);
  bench.write("env/bin/activate", 'export ROOT=$(dirname "$(dirname "$BASH_SOURCE")")$*');
  execFileSync("tar", ["-czf", bench.write("m/my env.tar.gz", ""), "-C", join(bench.folder, "env"), "."]);

  const code = `pb.Logger.log_info("root " + os.environ["ROOT"])${ECHO}`;
  const settings = environment("$$TRITON_MODEL_DIRECTORY/my env.tar.gz");
  const users = await Promise.all([bench.prepare(code, settings), bench.prepare(code, settings)]);
  const [root, ...others] = (await bench.logged(/root/, 2)).map((line) => line.slice("info: root ".length));
  assert.deepEqual(others, [root]);
  await users[0][Symbol.asyncDispose]();
  assert.ok(statSync(root).isDirectory());
  await users[1][Symbol.asyncDispose]();
  assert.equal(existsSync(root), false);
});

test("a conda environment that was never packed runs its packages' activation scripts", async (t) => {
  const bench = new Bench(t);
  const root = writeEnvironment(bench);
  bench.write("env/conda-meta/history", "");
  bench.write("env/etc/conda/activate.d/tool.sh", "export TOOL_DATA=$CONDA_PREFIX/share");
  const firstOf = (name) => `os.environ["${name}"].split(":")[0]`;
  const values = ["TOOL_DATA", "PATH", "LD_LIBRARY_PATH"].map(firstOf);
  await bench.prepare(`pb.Logger.log_info(" ".join([${values}]))${ECHO}`, environment(root));
  assert.deepEqual(await bench.logged(/share/), [`info: ${root}/share ${root}/bin ${root}/lib`]);
});

test("a module that initialize misses is named, with the place to add it", async (t) => {
  const bench = new Bench(t);
  const code = `${ECHO}    def initialize(self, args): import absent`;
  await assert.rejects(
    bench.start(code, environment(writeEnvironment(bench))),
    /No module named 'absent'\. Add its package to '.*env'/,
  );
});

test("an environment that cannot be used says why", async (t) => {
  const bench = new Bench(t);
  for (const [path, message] of [
    [join(bench.folder, "absent"), /EXECUTION_ENV_PATH.*no such file/],
    ["s3://bucket/env.tar.gz", /s3:\/\/bucket.*must be on this machine/],
    [bench.folder, /bin\/python is missing/],
    [bench.write("notes.tar.gz", "plain text ".repeat(200)), /EXECUTION_ENV_PATH.*notes\.tar\.gz/],
  ]) {
    await assert.rejects(bench.prepare(ECHO, environment(path)), message);
  }
});
