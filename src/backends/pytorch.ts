import { join } from "node:path";
import { PYTHON_FILE } from "../config/backend-traits.ts";
import type { BackendDescriptor } from "./descriptor.ts";
import { checkModelFile } from "./model-file.ts";
import { findBackendFile, PYTHON_FOLDER } from "./python/code.ts";

const NO_TENSORS = "a PyTorch file does not describe its tensors.";

/** Its code is a Python-based backend, in python/backends/pytorch. */
export const PYTORCH: BackendDescriptor = {
  name: "pytorch",
  formats: [
    { filename: "model.pt", platform: "pytorch_libtorch", isDirectory: false },
    {
      filename: "model.pt2",
      platform: "torch_aoti",
      isDirectory: false,
      refusal:
        "Despina's pytorch backend does not run AOT Inductor packages. Save the model as TorchScript, or " +
        "load the package from a Python model with torch._inductor.aoti_load_package.",
    },
  ],
  // A model may be a class in model.py. A model.pt beside it holds its weights if `runtime` says so.
  defaultFile: ({ runtime }, files) =>
    files.includes(PYTHON_FILE) && (runtime === PYTHON_FILE || !files.includes("model.pt"))
      ? PYTHON_FILE
      : undefined,
  joinsBatches: true,
  loneFile: {
    refusal: `${NO_TENSORS} Save it as NAME/1/model.pt, list them in NAME/config.pbtxt, and serve NAME.`,
  },
  async filesRead({ version, config }, _abort, backendDirectory) {
    const isOurs = (await findBackendFile(config.backend, backendDirectory, config.runtime))?.startsWith(
      PYTHON_FOLDER,
    );
    const file = config.defaultModelFilename;
    return isOurs && !file.endsWith(".py") ? [join(String(version), file)] : undefined;
  },
  async check(source, findings) {
    const { config } = source;
    for (const side of ["input", "output"] as const) {
      if (config[side].length === 0) findings.error(side, `${NO_TENSORS} Add each '${side}'.`);
    }
    return { config, isOpen: !(await checkModelFile(source, findings)) };
  },
};
