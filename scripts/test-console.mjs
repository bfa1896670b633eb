// Tests the console in Chromium and Firefox, and the OpenAPI document. Arguments go to `node --test`.
import { build } from "./lib/build.mjs";
import { pythonEnvironment } from "./lib/python.mjs";
import { filesIn, run } from "./lib/shell.mjs";

const env = pythonEnvironment("test");
build();

const options = [
  "--import=tsx",
  "--test",
  "--test-reporter=spec",
  "--test-timeout=900000", // Node.js 20 holds a whole file to it.
  "--test-concurrency=2",
];
run(process.execPath, [...options, ...process.argv.slice(2), ...filesIn("tests/console", ".test.ts")], {
  env,
});
