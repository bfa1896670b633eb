// Installs the peers under .cache/ and runs bench/suite.py. REFERENCE_CMD names a Triton of your own.
import { join } from "node:path";
import { build } from "./lib/build.mjs";
import { activated, findPython, pythonEnvironment, runBench } from "./lib/python.mjs";
import { pytorchEnvironment } from "./lib/pytorch.mjs";
import { ROOT, run } from "./lib/shell.mjs";
import { whenStale } from "./lib/stamp.mjs";

const FOLDER = ".cache/reference";
const INFINITY = ".cache/venv/infinity";
const INSTALLER = "bench/install-reference";

/** @returns {NodeJS.ProcessEnv} */
function installReference() {
  const triton = join(FOLDER, "bin/triton");
  const inputs = [INSTALLER, "tests/requirements.txt", "bench/requirements.txt"];
  whenStale({ stamp: join(FOLDER, "install.stamp"), inputs, products: [triton] }, () => {
    const env = { ...process.env, PYTHON: findPython(10) };
    console.error(`Installing Triton into ${FOLDER}...`);
    run("bash", [INSTALLER, FOLDER], { env });
  });
  // The benchmarks split the command as a shell would.
  return { REFERENCE_CMD: `'${join(ROOT, triton).replaceAll("'", `'"'"'`)}'`, ...activated(FOLDER) };
}

/** It needs older libraries than Despina's, on the same PyTorch. */
function installInfinity() {
  const [python, file] = [join(INFINITY, "bin/python3"), "bench/rivals/infinity.txt"];
  whenStale({ stamp: join(INFINITY, "requirements.stamp"), inputs: [file], products: [python] }, () => {
    console.error(`Installing Infinity into ${INFINITY}...`);
    run(join(pytorchEnvironment(), "bin/python3"), ["-m", "venv", "--system-site-packages", INFINITY]);
    run(join(ROOT, python), ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", file]);
  });
}

build();
const args = process.argv.slice(2);
// Every option has a value, which is no section's name.
const names = args.filter((arg, at) => !arg.startsWith("-") && !/^--\w+$/.test(args[at - 1] ?? ""));
const chooses = (/** @type {string} */ section) => names.length === 0 || names.includes(section);
// Both servers run their Python models in Triton's environment, since 2.51 needs NumPy 1. Two sections have no use for it.
const needsTriton = names.length === 0 || names.some((name) => !["language", "hub_models"].includes(name));
const env = needsTriton ? installReference() : pythonEnvironment(chooses("language") ? "models" : "hub");
if (chooses("peers")) pythonEnvironment("rivals");
if (chooses("hub_models")) {
  pythonEnvironment("hub");
  installInfinity();
}
runBench("bench/suite.py", {
  ...env,
  RIVALS_BIN: join(ROOT, ".cache/venv/rivals/bin"),
  HUB_BIN: join(ROOT, ".cache/venv/hub/bin"),
  INFINITY_BIN: join(ROOT, INFINITY, "bin"),
});
