// Biome and ruff. With --fix, they mend what they can.
import { installPackages, runTool } from "./lib/build.mjs";
import { pythonEnvironment } from "./lib/python.mjs";
import { run } from "./lib/shell.mjs";

const fix = process.argv.includes("--fix");
const env = pythonEnvironment("lint");
installPackages();

runTool("biome", ["check", "--error-on-warnings", ...(fix ? ["--write"] : [])]);
run("ruff", ["check", ...(fix ? ["--fix"] : [])], { env });
run("ruff", ["format", ...(fix ? [] : ["--check"])], { env });
