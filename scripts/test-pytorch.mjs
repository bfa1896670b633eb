// The pytorch backend and DLPack, against real PyTorch. `--newest` takes PyPI's newest. Other arguments go to pytest.
import { build } from "./lib/build.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { newestPytorchEnvironment, pytorchEnvironment } from "./lib/pytorch.mjs";

const args = process.argv.slice(2);
const folder = args.includes("--newest") ? newestPytorchEnvironment() : pytorchEnvironment();
build();
pytest(["--override-ini=testpaths=tests/backends", "-n0", ...args.filter((each) => each !== "--newest")], {
  ...pythonEnvironment("test"),
  PYTORCH_ENV: folder,
});
