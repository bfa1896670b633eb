import { existsSync } from "node:fs";
import { join } from "node:path";
import { ROOT, run } from "./shell.mjs";
import { installWithUv } from "./uv.mjs";

/**
 * The folder of an environment with PyTorch and torchvision: PYTORCH_ENV, or one that micromamba makes (2 GB)
 * with the newest pair that conda-forge has.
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

/**
 * The same with PyPI's newest release, which conda-forge follows by months. It brings CUDA, and takes over 5 GB.
 * @returns {string}
 */
export function newestPytorchEnvironment() {
  const folder = join(ROOT, ".cache/pytorch-newest");
  run("python3", ["-m", "venv", folder]);
  installWithUv(folder, ["--upgrade", "torch", "torchvision", "numpy"]);
  return folder;
}
