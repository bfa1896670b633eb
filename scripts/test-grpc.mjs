// Tests the gRPC port with other people's programs: h2spec, grpcurl (which is grpc-go) and grpc-js.
// They are installed in .cache/interop. Arguments go to pytest.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { build } from "./lib/build.mjs";
import { installFromCondaForge } from "./lib/conda.mjs";
import { installFromGo } from "./lib/go.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { ROOT, run } from "./lib/shell.mjs";

const H2SPEC = "github.com/summerwind/h2spec/cmd/h2spec@v2.2.1+incompatible";
const GRPC_JS = ["@grpc/grpc-js@1", "@grpc/proto-loader@0.8"];

const folder = join(ROOT, ".cache/interop");
const bin = join(folder, "bin");

installFromCondaForge(folder, { grpcurl: "grpcurl" });
installFromGo(folder, "h2spec", H2SPEC);
if (!existsSync(join(folder, "node_modules/@grpc"))) {
  run("npm", ["install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", ...GRPC_JS]);
}

build();
const env = pythonEnvironment("test");
pytest(["--override-ini=testpaths=tests/interop", "-n0", ...process.argv.slice(2)], {
  ...env,
  PATH: `${bin}:${env.PATH}`,
  NODE_PATH: join(folder, "node_modules"),
});
