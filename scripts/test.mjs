// With no arguments, runs the unit tests and then pytest but for its slow files. With `.ts` files, runs only those.
// Any other arguments go to pytest alone.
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
else if (units.length === 0) pytest(args, env);
