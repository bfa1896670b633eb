import { PYTHON_FILE } from "../config/backend-traits.ts";
import type { BackendDescriptor } from "./descriptor.ts";
import { checkModelFile } from "./model-file.ts";
import { modelFiles, whenOurs } from "./python/own-files.ts";
import { isExportedProgram } from "./pytorch-archive.ts";

/** Its code is a Python-based backend, in python/backends/pytorch. */
export const PYTORCH: BackendDescriptor = {
  name: "pytorch",
  formats: [
    { filename: "model.pt", platform: "pytorch_libtorch", isDirectory: false },
    { filename: "model.pt2", platform: "torch_aoti", isDirectory: false },
  ],
  // A model may be a class in model.py. A model.pt beside it holds its weights if `runtime` says so.
  defaultFile: ({ runtime }, files) =>
    files.includes(PYTHON_FILE) &&
    (runtime === PYTHON_FILE || !files.some((name) => name === "model.pt" || name === "model.pt2"))
      ? PYTHON_FILE
      : undefined,
  joinsBatches: true,
  loneFile: {
    extensions: [".pt2"],
    refusal:
      "a TorchScript file does not describe its tensors. Save it as NAME/1/model.pt, list them in " +
      "NAME/config.pbtxt, and serve NAME. Or serve the .pt2 file that torch.export.save writes.",
  },
  filesRead: whenOurs(async (source) =>
    source.config.defaultModelFilename.endsWith(".py") ? undefined : modelFiles(source),
  ),
  async check(source, findings) {
    const { config } = source;
    const file = await checkModelFile(source, findings);
    if (file && (await isExportedProgram(file))) return { config, isOpen: true };
    for (const side of ["input", "output"] as const) {
      if (config[side].length === 0)
        findings.error(
          side,
          `only a file from torch.export.save describes its ${side}s. Add each '${side}'.`,
        );
    }
    return { config, isOpen: !file };
  },
};
