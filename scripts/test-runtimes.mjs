// The backends for trees, tables, OpenVINO and TensorFlow, beside their own libraries. Arguments go to pytest.
import { build } from "./lib/build.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";

build();
pytest(
  ["--override-ini=testpaths=tests/runtimes", "-n2", ...process.argv.slice(2)],
  pythonEnvironment("runtimes"),
);
