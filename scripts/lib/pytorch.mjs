import { existsSync } from "node:fs";
import { join } from "node:path";
import { ROOT, run } from "./shell.mjs";

/**
 * The folder of an environment with PyTorch and torchvision: PYTORCH_ENV, or one that micromamba makes (2 GB).
 * @returns {string}
 */
export function pytorchEnvironment() {
  const folder = process.env.PYTORCH_ENV || join(ROOT, ".cache/pytorch");
  if (!process.env.PYTORCH_ENV && !existsSync(join(folder, "bin/torchrun"))) {
    const packages = ["python=3.12", "pytorch-cpu", "torchvision", "numpy"];
    run("micromamba", [
      "create",
      "--yes",
      "--quiet",
      "--prefix",
      folder,
      "--channel=conda-forge",
      ...packages,
    ]);
  }
  return folder;
}
