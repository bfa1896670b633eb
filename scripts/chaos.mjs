import { build } from "./lib/build.mjs";
import { pythonEnvironment, runBench } from "./lib/python.mjs";

build();
runBench("-mbench.chaos", pythonEnvironment("test"));
