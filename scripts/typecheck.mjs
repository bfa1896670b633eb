// tsc and mypy, on source but not on tests.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { build, runTool } from "./lib/build.mjs";
import { pythonEnvironment } from "./lib/python.mjs";
import { filesIn, ROOT, run } from "./lib/shell.mjs";

const env = pythonEnvironment("lint");
build(); // Examples and pipelines import the package's declarations.

runTool("tsc", ["--noEmit"]);
for (const project of ["scripts", "examples", "pipeline", "console", "bench"])
  runTool("tsc", ["--project", project]);
run("mypy", ["--exclude=^python/backends/", "python"], { env });
// One run each, because the module of every backend and every example model is named `model`.
const backends = readdirSync(join(ROOT, "python/backends")).map((name) => `python/backends/${name}`);
for (const source of [...backends, "pipeline/python", ...filesIn("examples", ".py")])
  run("mypy", [source], { env });
