// The tests in tests/gpu, on this machine's GPU and its python3's PyTorch. Arguments go to pytest.
// With `--pack FILE [PYTHON_VERSION]`, writes them to a .tar.xz for a machine that has nothing else.
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join, relative, resolve } from "node:path";
import { build } from "./lib/build.mjs";
import { findPython } from "./lib/python.mjs";
import { fail, ROOT, run } from "./lib/shell.mjs";
import { whenStale } from "./lib/stamp.mjs";

const REQUIREMENTS = "tests/gpu/requirements.txt";
const PYTEST = ["-m", "pytest", "--override-ini=testpaths=tests/gpu"];
const FILES = [
  "package.json",
  "pyproject.toml",
  "dist",
  "pipeline",
  "python",
  "vendor",
  "tests/conftest.py",
  "tests/gpu",
  "tests/kit",
];
/** Large. Of these, the tests load only a build of llama.cpp for GPUs, which is taken along apart. */
const UNUSED_PACKAGES = /^node_modules\/(@node-llama-cpp|@img|sharp|undici)\b/;
const LAUNCHER = `#!/bin/sh
cd "$(dirname "$0")" || exit
PATH=$PWD/bin:$PATH PYTHONPATH=$PWD/site-packages exec python3 ${PYTEST.join(" ")} "$@"
`;

const args = process.argv.slice(2);
build();
if (args[0] === "--pack") {
  const [, file = fail("--pack needs the name of the file to write."), pythonVersion = "3.12"] = args;
  pack(resolve(process.env.INIT_CWD ?? ".", file), pythonVersion);
} else {
  const python = findPython(10);
  run(python, ["-c", "import torch"], { remedy: "these tests need a python3 with a CUDA build of PyTorch." });
  const folder = ".cache/gpu-packages";
  whenStale({ stamp: `${folder}.stamp`, inputs: [REQUIREMENTS], products: [folder] }, () =>
    installPackages(join(ROOT, folder), []),
  );
  run(python, [...PYTEST, ...args], { env: { ...process.env, PYTHONPATH: join(ROOT, folder) } });
}

/**
 * Into a folder that goes before the machine's own packages, but without NumPy: PyTorch keeps the one that it has.
 * @param {string} folder
 * @param {string[]} options
 * @returns {void}
 */
function installPackages(folder, options) {
  rmSync(folder, { recursive: true, force: true });
  const install = ["-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"];
  run(findPython(10), [...install, "--target", folder, ...options, "-r", REQUIREMENTS]);
  const unwanted = [...readdirSync(folder).filter((name) => name.startsWith("numpy")), "onnx/backend"];
  for (const name of unwanted) rmSync(join(folder, name), { recursive: true, force: true });
}

/**
 * The other machine needs this one's system and processor, since it gets this Node.js.
 * @param {string} file
 * @param {string} pythonVersion
 * @returns {void}
 */
function pack(file, pythonVersion) {
  const scratch = mkdtempSync(join(tmpdir(), "despina-pack-"));
  process.on("exit", () => rmSync(scratch, { recursive: true }));
  const folder = join(scratch, "despina-gpu-tests");
  const listing = execFileSync("npm", ["ls", "--omit=dev", "--all", "--parseable"], {
    cwd: ROOT,
    encoding: "utf8",
  });
  const modules = listing
    .trim()
    .split("\n")
    .slice(1)
    .map((path) => relative(ROOT, path))
    .filter((path) => !UNUSED_PACKAGES.test(path));
  /** @type {(path: string) => boolean} */
  const filter = (path) =>
    basename(path).startsWith("libonnxruntime")
      ? path.endsWith(`linux/${process.arch}/libonnxruntime.so.1`)
      : !/(\.d\.[cm]?ts|\.map|__pycache__)$/.test(path);
  for (const path of [...FILES, ...modules])
    cpSync(join(ROOT, path), join(folder, path), { recursive: true, filter });
  cpSync(process.execPath, join(folder, "bin/node"), { dereference: true });
  writeFileSync(join(folder, "run"), LAUNCHER, { mode: 0o755 });
  installPackages(join(folder, "site-packages"), ["--only-binary=:all:", "--python-version", pythonVersion]);
  run("tar", ["--create", "--use-compress-program=xz -T0", "--file", file, "-C", scratch, basename(folder)]);
  const mebibytes = (statSync(file).size / 2 ** 20).toFixed(1);
  console.log(`Wrote ${file} (${mebibytes} MiB). Unpack it with tar, and run ${basename(folder)}/run.`);
}
