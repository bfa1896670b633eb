// The pytorch backend and DLPack, against real PyTorch. Arguments go to pytest.
// PYTORCH_ENV names an environment with PyTorch and torchvision; without it, micromamba makes one (2 GB).
import { existsSync } from "node:fs";
import { join } from "node:path";
import { build } from "./lib/build.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { ROOT, run } from "./lib/shell.mjs";

const folder = process.env.PYTORCH_ENV || join(ROOT, ".cache/pytorch");
if (!process.env.PYTORCH_ENV && !existsSync(join(folder, "bin/torchrun"))) {
  const packages = ["python=3.12", "pytorch-cpu", "torchvision", "numpy"];
  run("micromamba", ["create", "--yes", "--quiet", "--prefix", folder, "--channel=conda-forge", ...packages]);
}

build();
pytest(["--override-ini=testpaths=tests/backends", "-n0", ...process.argv.slice(2)], {
  ...pythonEnvironment("test"),
  PYTORCH_ENV: folder,
});
