import { join } from "node:path";
import { quote } from "../base/status.ts";
import { stringParameter } from "../config/parameters.ts";
import type { BackendDescriptor } from "./descriptor.ts";
import { checkModelFile, isFile } from "./model-file.ts";
import { firstFile } from "./python/code.ts";
import { modelFiles, whenOurs } from "./python/own-files.ts";

const GRAPHDEF = "tensorflow_graphdef";
const GRAPH_FILES = ["saved_model.pb", "saved_model.pbtxt"];

/** Its code is a Python-based backend, in python/backends/tensorflow. */
export const TENSORFLOW: BackendDescriptor = {
  name: "tensorflow",
  formats: [
    { filename: "model.graphdef", platform: GRAPHDEF, isDirectory: false },
    { filename: "model.savedmodel", platform: "tensorflow_savedmodel", isDirectory: true },
  ],
  cpuInstances: 2,
  joinsBatches: true,
  filesRead: whenOurs(async (source) => {
    const initOps = stringParameter(source.config, "TF_INIT_OPS_FILE");
    const places = initOps ? [join(String(source.version), initOps), initOps] : [];
    return [...(await modelFiles(source)), ...places];
  }),
  async check(source, findings) {
    const { directory, version, config } = source;
    const folder = join(directory, String(version));
    const isMisplaced = await isFile(join(folder, "saved_model.pb"));
    if (config.platform === GRAPHDEF && !isMisplaced) {
      for (const side of ["input", "output"] as const) {
        if (config[side].length === 0)
          findings.error(side, `a GraphDef does not say which ${side}s to serve. Add each '${side}'.`);
      }
      return { config, isOpen: !(await checkModelFile(source, findings)) };
    }
    const path = join(
      folder,
      config.platform === GRAPHDEF ? "model.savedmodel" : config.defaultModelFilename,
    );
    if (!(await firstFile(...GRAPH_FILES.map((name) => join(path, name))))) {
      const fix = isMisplaced
        ? "Move saved_model.pb and its folders into it."
        : "It must be the folder that tf.saved_model.save or Keras's model.export writes.";
      findings.error("default_model_filename", `unable to find a SavedModel in ${quote(path)}. ${fix}`);
    }
    return { config, isOpen: true };
  },
};
