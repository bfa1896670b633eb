// tsc and mypy, on source but not on tests.
import { build, runTool } from "./lib/build.mjs";
import { pythonEnvironment } from "./lib/python.mjs";
import { filesIn, run } from "./lib/shell.mjs";

const env = pythonEnvironment("lint");
build(); // Examples and pipelines import the package's declarations.

runTool("tsc", ["--noEmit"]);
for (const project of ["scripts", "examples", "pipeline", "console", "bench"])
  runTool("tsc", ["--project", project]);
// One run each, because every example model's module is named `model`.
for (const source of ["python", "pipeline/python", ...filesIn("examples", ".py")])
  run("mypy", [source], { env });
