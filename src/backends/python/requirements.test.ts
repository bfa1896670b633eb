import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chmodSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { delimiter, dirname, join } from "node:path";
import { test } from "node:test";
import { StatusError } from "../../base/status.ts";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { INSTALL_LIMIT_US } from "./requirements.ts";
import { Bench, ECHO } from "./testing/bench.ts";
import { setEnv } from "./testing/set-env.ts";

const NUMPY = execFileSync("python3", ["-c", "import numpy; print(numpy.__path__[0], end='')"]);

/**
 * A bench with a stand-in for uv, which needs no network. It journals its last argument, and installs the
 * module `installed`. While the file `hold` exists, it tells its arrival through one pipe and waits on another.
 */
function withInstaller(t, options = {}) {
  const bench = new Bench(t, { installRequirements: true, ...options });
  const at = (name) => join(bench.folder, name);
  const uv = bench.write(
    "bin/uv",
    `#!/bin/sh
    site=$(echo "$(dirname "$5")"/../lib/python*/site-packages)
    for last; do :; done
    mktemp > '${at("temporary")}'
    echo "$last" >> '${at("journal")}'
    if [ "$last" = numpy ]; then exec echo '${dirname(String(NUMPY))}' > "$site/numpy.pth"; fi
    if [ -e '${at("hold")}' ]; then rm '${at("hold")}'; : > '${at("arrived")}'; cat '${at("go")}'; fi
    if grep -q absent "$last"; then echo "no such package as absent" >&2; exit 3; fi
    : > "$site/installed.py"`,
  );
  chmodSync(uv, 0o755);
  execFileSync("mkfifo", [at("arrived"), at("go")]);
  setEnv(t, "PATH", dirname(uv) + delimiter + process.env.PATH);
  setEnv(t, "XDG_CACHE_HOME", at("cache"));
  bench.write("m/requirements.txt", "something");
  return {
    bench,
    prepare: (abort = undefined) => bench.prepare(`import installed${ECHO}`, "", abort),
    installs: () => readFileSync(at("journal"), "utf8").match(/requirements/g).length,
    environments: () => readdirSync(at("cache/despina/python")).filter((name) => !name.endsWith(".lock")),
    hold: () => bench.write("hold", "") && readFile(at("arrived")),
    release: () => writeFile(at("go"), ""),
  };
}

test("loads at the same moment share one install, which has NumPy", async (t) => {
  const { bench, prepare, installs, hold, release } = withInstaller(t);
  const arrived = hold();
  const preparing = Promise.all([prepare(), prepare()]);
  await Promise.all([arrived, bench.logged(/installing/, 2)]);
  await release();
  const [, second] = await preparing;
  assert.deepEqual(await (await bench.startFrom(second)).ask([5]), [5]);
  assert.equal(installs(), 1);
});

test("an environment is new when what would be installed changes, and only then", async (t) => {
  const { bench, prepare, installs } = withInstaller(t);
  const list = "-r more/base.txt\n./tool-1-py3-none-any.whl\n./local[extra]\n";
  bench.write("m/more/base.txt", "-r ../requirements.txt\none");
  bench.write("m/tool-1-py3-none-any.whl", "one");
  bench.write("m/local/code.py", "one");
  for (const [path, content, total] of [
    ["m/requirements.txt", list, 1],
    ["m/requirements.txt", `\uFEFF# A comment\r\n${list.replaceAll("\n", "\t\r\n")}`, 1],
    ["m/local/build/lib/code.py", "left by pip", 1],
    ["m/more/base.txt", "two", 2],
    ["m/tool-1-py3-none-any.whl", "two", 3],
    ["m/local/code.py", "two", 4],
    ["m/1/requirements.txt", "the version's own", 5],
  ]) {
    bench.write(path, content);
    await (await prepare())[Symbol.asyncDispose]();
    assert.equal(installs(), total, path);
  }
});

test("a failed install says what the installer said, and leaves nothing", async (t) => {
  const { bench, prepare, environments } = withInstaller(t);
  bench.write("m/requirements.txt", "absent");
  await assert.rejects(prepare(), /could not install .*requirements\.txt.*uv failed.*\nno such package/);
  assert.deepEqual(environments(), []);
});

for (const next of ["something", "something-else"]) {
  test(`an aborted install is not used, and is cleared by one of ${next}`, async (t) => {
    const { bench, prepare, environments, hold } = withInstaller(t);
    const [stop, reason] = [new AbortController(), new StatusError("CANCELLED", "enough")];
    const arrived = hold();
    const preparing = prepare(stop.signal);
    await arrived;
    stop.abort(reason);
    await assert.rejects(preparing, reason);
    assert.equal(existsSync(readFileSync(join(bench.folder, "temporary"), "utf8").trim()), false);
    bench.write("m/requirements.txt", next);
    await prepare();
    assert.equal(environments().length, 1);
  });
}

test("an install that hangs is ended", async (t) => {
  const clock = new FakeClock();
  const { prepare, hold } = withInstaller(t, { clock });
  const arrived = hold();
  const preparing = prepare();
  await arrived;
  clock.advanceUs(INSTALL_LIMIT_US);
  await assert.rejects(preparing, /did not finish within 30 minutes/);
});

test("a cache that cannot be written is named, with the remedy", async (t) => {
  const { bench, prepare } = withInstaller(t);
  bench.write("cache", "a file in the way");
  await assert.rejects(prepare(), /cache\/despina.*XDG_CACHE_HOME/);
});

test("without the flag nothing is installed, and a missing module names the flag", async (t) => {
  const { bench, prepare } = withInstaller(t, { installRequirements: false });
  await assert.rejects(
    prepare(),
    /'installed'\. .*--python-install-requirements to install .*requirements\.txt/,
  );
  assert.equal(existsSync(join(bench.folder, "cache")), false);
});
