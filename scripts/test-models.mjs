// Tests with real models, which are downloaded from huggingface.co, and with the client libraries that people
// use on them. The Vercel AI SDK is installed in .cache/ai-sdk. Arguments go to pytest.
import { join } from "node:path";
import { build } from "./lib/build.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { ROOT, run } from "./lib/shell.mjs";
import { whenStale } from "./lib/stamp.mjs";

const AI_SDK = ["ai@7", "@ai-sdk/openai@4", "zod@4"];
const FOLDER = ".cache/ai-sdk";
const MODULES = join(FOLDER, "node_modules");

// It asks for Node.js 22, which npm would warn of for each package, but runs on 20.
const install = [
  "install",
  "--prefix",
  FOLDER,
  "--ignore-scripts",
  "--no-audit",
  "--no-fund",
  "--loglevel=error",
];
whenStale({ stamp: join(FOLDER, "stamp"), inputs: ["scripts/test-models.mjs"], products: [MODULES] }, () =>
  run("npm", [...install, ...AI_SDK]),
);

// One at a time and uncaptured: these measure memory, and print their figures.
const options = ["--override-ini=testpaths=tests/real_models", "-n0", "--capture=no"];

build();
pytest([...options, ...process.argv.slice(2)], {
  ...pythonEnvironment("models"),
  NODE_PATH: join(ROOT, MODULES),
});
