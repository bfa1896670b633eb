import { build } from "./lib/build.mjs";
import { pythonEnvironment, runBench } from "./lib/python.mjs";

const needsRuntime = process.argv.some((arg) => /^(--backend=)?(fil|openvino|tensorflow)$/.test(arg));
build();
runBench("bench/soak.py", pythonEnvironment(needsRuntime ? "runtimes" : "test"));
