// Tests with real models, which are downloaded from huggingface.co. Arguments go to pytest.
import { build } from "./lib/build.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";

// One at a time and uncaptured: these measure memory, and print their figures.
const options = ["--override-ini=testpaths=tests/real_models", "-n0", "--capture=no"];

build();
pytest([...options, ...process.argv.slice(2)], pythonEnvironment("models"));
