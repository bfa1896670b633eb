// tsc and mypy, on source but not on tests.
import { generate, runTool } from "./lib/build.mjs";
import { pythonEnvironment } from "./lib/python.mjs";
import { filesIn, run } from "./lib/shell.mjs";

const env = pythonEnvironment("lint");
generate();

runTool("tsc", ["--noEmit"]);
runTool("tsc", ["--project", "scripts"]);
// One run each, because every example model's module is named `model`.
for (const source of ["python", ...filesIn("examples", ".py")]) run("mypy", [source], { env });
