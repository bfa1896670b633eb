import { readFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { quote } from "../base/status.ts";
import { checkAnswersOnce } from "./answers-once.ts";
import type { BackendDescriptor } from "./descriptor.ts";
import { isFile } from "./model-file.ts";
import { leavesFileOpen } from "./open-file.ts";

const MLMODEL = "MLmodel";

/** Its code is a Python-based backend, in python/backends/mlflow. */
export const MLFLOW: BackendDescriptor = {
  name: "mlflow",
  formats: [{ filename: MLMODEL, pattern: /^MLmodel$/, isDirectory: false }],
  defaultFile: leavesFileOpen,
  givesWay: true,
  loneFile: { marker: MLMODEL, sources: /^(?!.*\.log$)/ },
  async check({ directory, version, config }, findings) {
    const named = join(directory, String(version), config.defaultModelFilename);
    const fault = await faultOf(basename(named) === MLMODEL ? named : join(named, MLMODEL));
    if (fault) findings.error("default_model_filename", fault);
    checkAnswersOnce(config, findings);
    return { config, isOpen: true };
  },
};

/** MLflow writes the file, with one key to a line. */
async function faultOf(file: string): Promise<string | undefined> {
  if (!(await isFile(file))) {
    return `unable to find ${quote(file)}. Put the files of the MLflow model there, or name their folder in 'default_model_filename'.`;
  }
  const text = await readFile(file, "utf8");
  if (!/^ +python_function:/m.test(text))
    return `${quote(file)} has no 'python_function' flavor. Save a model that can predict.`;
  if (!/^signature:/m.test(text) && !/^ +sklearn:/m.test(text))
    return `${quote(file)} has no signature. Save the model with a 'signature' or an 'input_example'.`;
  return undefined;
}
