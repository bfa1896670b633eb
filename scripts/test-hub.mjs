// Every task of `despina serve hf:...`, on real models and beside their own libraries. Arguments go to pytest.
import { join } from "node:path";
import { build } from "./lib/build.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { ROOT } from "./lib/shell.mjs";

build();
pytest(["--override-ini=testpaths=tests/hub_models", "-n0", ...process.argv.slice(2)], {
  ...pythonEnvironment("hub"),
  XDG_CACHE_HOME: process.env.XDG_CACHE_HOME || join(ROOT, ".cache/xdg"),
});
