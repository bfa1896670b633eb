// Compares this checkout with REFERENCE_CMD, or else with a Triton that it installs under .cache/.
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
  const inputs = [INSTALLER, "tests/requirements.txt"];
  whenStale({ stamp: join(FOLDER, "install.stamp"), inputs, products: [triton] }, () => {
    const env = { ...process.env, PYTHON: findPython(10) };
    console.error(`Installing Triton into ${FOLDER}...`);
    run("bash", [INSTALLER, FOLDER], { env });
  });
  // compare.py splits the command as a shell would.
  return { ...activated(FOLDER), REFERENCE_CMD: `'${join(ROOT, triton).replaceAll("'", `'"'"'`)}'` };
}

build();
// Both servers run their Python models in this environment, and Triton 2.51 needs NumPy 1.
runBench("bench/compare.py", process.env.REFERENCE_CMD ? pythonEnvironment("numpy1") : installReference());
