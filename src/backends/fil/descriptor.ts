import { stringParameter } from "../../config/parameters.ts";
import type { BackendDescriptor } from "../descriptor.ts";
import { modelFiles, whenOurs } from "../python/own-files.ts";
import { checkForest } from "./check.ts";
import { configProblems, MODEL_FILES } from "./config.ts";
import { readHeader, TREE_MODEL } from "./header.ts";

/** Its code is a Python-based backend, in python/backends/fil. */
export const FIL: BackendDescriptor = {
  name: "fil",
  formats: [...MODEL_FILES.values()].map((filename) => ({ filename, isDirectory: false })),
  defaultFile: (config) => MODEL_FILES.get(stringParameter(config, "model_type")?.trim() ?? ""),
  configProblems,
  givesWay: true,
  cpuOnly: true,
  squeezesOutputs: true,
  loneFile: {
    extensions: [".json", ".ubj", ".txt", ".model", ".bst", ".xgb", ".lgb", ".tl"],
    recognizes: async (path) => (await readHeader(path)) !== undefined,
    expected: `${TREE_MODEL}, as save_model writes one`,
  },
  filesRead: whenOurs(modelFiles),
  check: checkForest,
};
