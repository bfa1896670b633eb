// The pytorch backend and DLPack, against real PyTorch. Arguments go to pytest.
import { build } from "./lib/build.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { pytorchEnvironment } from "./lib/pytorch.mjs";

const folder = pytorchEnvironment();
build();
pytest(["--override-ini=testpaths=tests/backends", "-n0", ...process.argv.slice(2)], {
  ...pythonEnvironment("test"),
  PYTORCH_ENV: folder,
});
