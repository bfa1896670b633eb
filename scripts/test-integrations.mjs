// Cloud stores' emulators, Redis, agents and the clouds' endpoints. Arguments go to pytest.
// The servers are installed in .cache/integrations.
import { join } from "node:path";
import { build } from "./lib/build.mjs";
import { installFromCondaForge } from "./lib/conda.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { ROOT } from "./lib/shell.mjs";

const folder = join(ROOT, ".cache/integrations");
installFromCondaForge(folder, { "redis-server": "redis-server" });

build();
const env = pythonEnvironment("test");
pytest(["--override-ini=testpaths=tests/integrations", ...process.argv.slice(2)], {
  ...env,
  PATH: `${env.PATH}:${join(folder, "bin")}`,
});
