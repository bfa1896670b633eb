// The acceptance suite, with NumPy 1 under the Python models. Arguments go to pytest.
import { build } from "./lib/build.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";

build();
pytest(["--override-ini=testpaths=tests/acceptance", ...process.argv.slice(2)], pythonEnvironment("numpy1"));
