import { join } from "node:path";
import { quote } from "../base/status.ts";
import { stringParameter } from "../config/parameters.ts";
import { checkAnswersOnce } from "./answers-once.ts";
import type { BackendDescriptor } from "./descriptor.ts";
import { checkModelFile } from "./model-file.ts";
import { firstFile } from "./python/code.ts";
import { filesOf, modelFiles, whenOurs } from "./python/own-files.ts";

const GRAPHDEF = "tensorflow_graphdef";
const SAVED_MODEL = "model.savedmodel";
const GRAPH_FILE = "saved_model.pb";

/** Its code is a Python-based backend, in python/backends/tensorflow. */
export const TENSORFLOW: BackendDescriptor = {
  name: "tensorflow",
  formats: [
    { filename: "model.graphdef", platform: GRAPHDEF, isDirectory: false },
    {
      filename: SAVED_MODEL,
      pattern: /^saved_model\.pb$/,
      platform: "tensorflow_savedmodel",
      isDirectory: true,
    },
  ],
  // The version's folder may itself be the SavedModel, as in TensorFlow Serving.
  defaultFile: ({ platform }, files) =>
    platform !== GRAPHDEF && files.includes(GRAPH_FILE) && !files.includes(SAVED_MODEL)
      ? GRAPH_FILE
      : undefined,
  cpuInstances: 2,
  joinsBatches: true,
  loneFile: { marker: GRAPH_FILE },
  filesRead: whenOurs(async (source) => {
    const { version, config } = source;
    const isFlat = config.defaultModelFilename === GRAPH_FILE;
    const folders = isFlat ? ["variables", "assets"].map((name) => filesOf(source, name)) : [];
    const initOps = stringParameter(config, "TF_INIT_OPS_FILE");
    const places = initOps ? [join(String(version), initOps), initOps] : [];
    return [...(await Promise.all([modelFiles(source), ...folders])).flat(), ...places];
  }),
  async check(source, findings) {
    const { directory, version, config } = source;
    checkAnswersOnce(config, findings);
    if (config.platform === GRAPHDEF) {
      for (const side of ["input", "output"] as const) {
        if (config[side].length === 0)
          findings.error(side, `a GraphDef does not say which ${side}s to serve. Add each '${side}'.`);
      }
      return { config, isOpen: !(await checkModelFile(source, findings)) };
    }
    const name = config.defaultModelFilename;
    const folder = join(directory, String(version), name === GRAPH_FILE ? "" : name);
    if (!(await firstFile(join(folder, GRAPH_FILE), join(folder, "saved_model.pbtxt")))) {
      findings.error(
        "default_model_filename",
        `unable to find a SavedModel in ${quote(folder)}. It must be the folder that tf.saved_model.save or ` +
          "Keras's model.export writes.",
      );
    }
    return { config, isOpen: true };
  },
};
