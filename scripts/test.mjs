// With no arguments, runs the unit tests and then pytest but for its slow files. Otherwise it runs the `.ts` files
// that are named, and pytest with any other arguments.
import { build } from "./lib/build.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { filesIn, run } from "./lib/shell.mjs";
import { SLOW_TESTS } from "./lib/slow-tests.mjs";

const args = process.argv.slice(2);
const env = pythonEnvironment("test");
build(); // Some unit tests start workers from dist/.

const units = args.length === 0 ? filesIn("src", ".test.ts") : args.filter((arg) => arg.endsWith(".ts"));
if (units.length > 0) {
  const options = ["--import=tsx", "--test", "--test-reporter=spec", "--test-timeout=300000"];
  options.push("--test-concurrency=3"); // As for pytest. On two cores the default is one.
  run(process.execPath, [...options, ...units], { env });
}
const quickOnly = SLOW_TESTS.map((path) => `--ignore=${path}`);
if (args.length === 0) pytest(quickOnly, env);
else if (units.length < args.length)
  pytest(
    args.filter((arg) => !units.includes(arg)),
    env,
  );
