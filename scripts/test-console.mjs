// Tests the console in Chromium and Firefox, and the OpenAPI document. Arguments go to `node --test`,
// and if they name files, only those run.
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
const given = process.argv.slice(2);
const files = given.some((word) => word.endsWith(".test.ts")) ? [] : filesIn("tests/console", ".test.ts");
run(process.execPath, [...options, ...given, ...files], { env });
