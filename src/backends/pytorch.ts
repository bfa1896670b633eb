import { PYTHON_FILE } from "../config/backend-traits.ts";
import { checkAnswersOnce } from "./answers-once.ts";
import type { BackendDescriptor } from "./descriptor.ts";
import { checkModelFile } from "./model-file.ts";
import { modelFiles, whenOurs } from "./python/own-files.ts";
import { isExportedProgram } from "./pytorch-archive.ts";

const AOTI = "torch_aoti";

/** Its code is a Python-based backend, in python/backends/pytorch. */
export const PYTORCH: BackendDescriptor = {
  name: "pytorch",
  formats: [
    { filename: "model.pt", platform: "pytorch_libtorch", isDirectory: false },
    { filename: "model.pt2", platform: AOTI, isDirectory: false },
  ],
  // A model may be a class in model.py. A model.pt beside it holds its weights if `runtime` says so.
  defaultFile: ({ runtime, platform }, files) =>
    files.includes(PYTHON_FILE) &&
    (runtime === PYTHON_FILE || !files.includes(platform === AOTI ? "model.pt2" : "model.pt"))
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
    checkAnswersOnce(config, findings);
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
