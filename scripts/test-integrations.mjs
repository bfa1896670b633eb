// Cloud stores' emulators, Redis, agents and the clouds' endpoints. Arguments go to pytest.
// The servers are installed in .cache/integrations.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { build } from "./lib/build.mjs";
import { installFromCondaForge } from "./lib/conda.mjs";
import { installFromGo } from "./lib/go.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { ROOT, run } from "./lib/shell.mjs";

const folder = join(ROOT, ".cache/integrations");
installFromCondaForge(folder, { "redis-server": "redis-server" });
const azurite = join(folder, "azurite/node_modules/.bin");

/**
 * conda-forge has neither.
 * @returns {void}
 */
function installEmulators() {
  installFromGo(folder, "fake-gcs-server", "github.com/fsouza/fake-gcs-server@v1.56.1");
  if (!existsSync(join(azurite, "azurite-blob"))) {
    const options = ["--prefix", join(folder, "azurite"), "--ignore-scripts", "--no-audit", "--no-fund"];
    run("npm", ["install", ...options, "azurite@3.35.0"]); // The last for Node.js 20.
  }
}

const named = process.argv.filter((argument) => argument.includes(".py"));
if (named.length === 0 || named.some((file) => file.includes("test_gcs_azure"))) installEmulators();

build();
const env = pythonEnvironment("test");
pytest(["--override-ini=testpaths=tests/integrations", ...process.argv.slice(2)], {
  ...env,
  PATH: `${env.PATH}:${join(folder, "bin")}:${azurite}`,
});
