// Installs the peers under .cache/ and runs bench/suite.py. REFERENCE_CMD names a Triton of your own.
import { join } from "node:path";
import { build } from "./lib/build.mjs";
import { activated, findPython, pythonEnvironment, runBench } from "./lib/python.mjs";
import { ROOT, run } from "./lib/shell.mjs";
import { whenStale } from "./lib/stamp.mjs";

const FOLDER = ".cache/reference";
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

build();
const args = process.argv.slice(2);
// Every option has a value, which is no section's name.
const names = args.filter((arg, at) => !arg.startsWith("-") && !/^--\w+$/.test(args[at - 1] ?? ""));
// Both servers run their Python models in Triton's environment, since 2.51 needs NumPy 1. One section has no use for it.
const env = names.join() === "language" ? pythonEnvironment("models") : installReference();
if (names.length === 0 || names.includes("peers")) pythonEnvironment("rivals");
runBench("bench/suite.py", { ...env, RIVALS_BIN: join(ROOT, ".cache/venv/rivals/bin") });
