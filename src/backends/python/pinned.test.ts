import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chmodSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { StatusError } from "../../base/status.ts";
import { PythonBackend } from "./backend.ts";
import { cachedEnvironments } from "./cached.ts";
import { Bench, ECHO } from "./testing/bench.ts";
import { setEnv } from "./testing/set-env.ts";

const ask = (code) => execFileSync("python3", ["-c", code], { encoding: "utf8" }).trim();
const PYTHON = ask("import os, sys; print(os.path.realpath(sys.executable))");
const PACKAGES = ask("import numpy, os; print(os.path.dirname(numpy.__path__[0]))");
const PINNED = 'parameters { key: "despina.environment" value { string_value: "transformers" } }';

/**
 * A bench whose PATH has stand-ins for the installers, which need no network. Each call is journalled, and fails if
 * the file `refuse` holds a part of it. Installing the pins brings the package `pinned`, in version 1.5.
 */
function withInstallers(t, options = {}) {
  const bench = new Bench(t, { installEnvironments: true, ...options });
  const at = (name) => join(bench.folder, name);
  const tool = (name, script) =>
    chmodSync(
      bench.write(
        `bin/${name}`,
        `#!/bin/sh
        PATH=/usr/bin:/bin
        echo "${name} $*" >> '${at("journal")}'
        if echo "${name} $*" | grep -qsFf '${at("refuse")}'; then echo "no route" >&2; exit 2; fi
        ${script}`,
      ),
      0o755,
    );
  tool(
    "micromamba",
    `'${PYTHON}' -m venv --without-pip "$4"
    if [ -e '${at("hold")}' ]; then : > '${at("hold")}'; sleep 600; fi`,
  );
  tool(
    "uv",
    `case "$*" in *transformers.txt*) ;; *) exit;; esac
    cd "$(dirname "$5")"/../lib/python*/site-packages
    echo '${PACKAGES}' > numpy.pth; : > pinned.py; mkdir pinned-1.5.dist-info
    printf 'Name: pinned\\nVersion: 1.5\\n' > pinned-1.5.dist-info/METADATA`,
  );
  symlinkSync(PYTHON, at("bin/python3"));
  symlinkSync("/bin/rm", at("bin/rm"));
  setEnv(t, "PATH", at("bin"));
  setEnv(t, "PYTHONPATH", PACKAGES);
  setEnv(t, "XDG_CACHE_HOME", at("cache"));
  bench.write("m/requirements.txt", "pinned>=1,<2");
  return {
    bench,
    at,
    prepare: (abort = undefined) => bench.prepare(`import pinned${ECHO}`, PINNED, abort),
    journal: () => readFileSync(at("journal"), "utf8"),
    folders: () => readdirSync(at("cache/despina/python")).filter((name) => !name.endsWith(".lock")),
    change: (parts) => Object.assign(bench, { backend: new PythonBackend({ ...bench.parts, ...parts }) }),
  };
}

test("the python3 on PATH is used if it satisfies the file, and else the error says what it lacks", async (t) => {
  const { bench, at } = withInstallers(t, { installEnvironments: false });
  const met = ["numpy>=1 \\", "  --hash=sha256:00", 'absent; python_version < "3"', "--pre", "-c limits.txt"];
  bench.write("m/limits.txt", "absent==1");
  bench.write("m/requirements.txt", met.join("\n"));
  await bench.prepare(ECHO, PINNED);

  bench.write("m/more.txt", "numpy<1\n./local");
  bench.write("m/requirements.txt", "absent>=2 # Why\n-r more.txt");
  await assert.rejects(
    bench.prepare(ECHO, PINNED),
    /python3 lacks absent>=2, numpy<1 \(it has [\d.]+\), \.\/local\. .*--python-install-requirements/,
  );
  assert.equal(existsSync(at("cache")), false);
});

test("an environment is announced, made once, held while in use, and needs no installer later", async (t) => {
  const { bench, at, prepare, journal, change } = withInstallers(t);
  const prepared = await prepare();
  await bench.logged(/installing the environment 'transformers', about \d\.\d GB.* conda-forge; av, /);
  assert.match(journal(), /^micromamba create .*--override-channels --channel=conda-forge .*pytorch-cpu=/);
  assert.deepEqual(await (await bench.startFrom(prepared)).ask([5]), [5]);
  const [entry] = await cachedEnvironments();
  assert.deepEqual([entry.waste, await entry.isLocked(), await entry.remove()], [undefined, true, false]);

  rmSync(at("bin/micromamba"));
  change({ installEnvironments: false });
  await prepare();
  bench.write("m/requirements.txt", "pinned>=2");
  await assert.rejects(prepare(), /needs pinned>=2 \(it has 1\.5\).*--python-install-requirements/);
  // A build for the CPU would leave a GPU idle.
  change({ installEnvironments: false, hasGpu: true });
  await assert.rejects(prepare(), /needs the environment 'transformers' for a GPU/);
});

test("an environment is free once its model has gone, and outdated by other pins", async (t) => {
  const { bench, prepare, folders } = withInstallers(t);
  await (await prepare())[Symbol.asyncDispose]();
  const mark = `cache/despina/python/${folders()[0]}/despina-complete`;
  bench.write(mark, JSON.stringify({ environment: "transformers", recipe: "older" }));
  const [entry] = await cachedEnvironments();
  assert.deepEqual([entry.waste, await entry.remove(), folders()], ["outdated", true, []]);
});

test("a CPU build that cannot be had gives way to the next, and last to PyPI's", async (t) => {
  const { bench, prepare, journal, folders } = withInstallers(t);
  bench.write("refuse", "micromamba\n--torch-backend=cpu\n");
  await prepare();
  assert.match(journal(), /^micromamba .*\nuv .*--torch-backend=cpu .*\nuv .* torch==[^\n]*\nuv .* -r .*\n$/);
  await bench.logged(/cannot be had: .*no route/, 2);
  await bench.logged(/about [\d.]+ GB.* from PyPI/);
  assert.match(folders().join(), /^transformers-pypi-\w+$/);
});

test("an install that is stopped leaves nothing", async (t) => {
  const { at, prepare, folders } = withInstallers(t);
  execFileSync("/usr/bin/mkfifo", [at("hold")]);
  const [stop, reason] = [new AbortController(), new StatusError("CANCELLED", "enough")];
  const preparing = prepare(stop.signal);
  await readFile(at("hold"));
  stop.abort(reason);
  await assert.rejects(preparing, reason);
  assert.deepEqual(folders(), []);
});

test("EXECUTION_ENV_PATH wins, and an unknown environment is refused", async (t) => {
  const { bench, at } = withInstallers(t);
  mkdirSync(at("own/bin"), { recursive: true });
  symlinkSync(PYTHON, at("own/bin/python"));
  await bench.prepare(
    ECHO,
    `${PINNED} parameters { key: "EXECUTION_ENV_PATH" value { string_value: "${at("own")}" } }`,
  );
  await assert.rejects(bench.prepare(ECHO, PINNED.replace("transformers", "tf")), /must be .*"transformers"/);
  assert.equal(existsSync(at("cache")), false);
});
