// Tests the gRPC port with other people's programs: h2spec, grpcurl (which is grpc-go) and grpc-js.
// They are installed in .cache/interop. Arguments go to pytest.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { build } from "./lib/build.mjs";
import { installFromCondaForge } from "./lib/conda.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { ROOT, run } from "./lib/shell.mjs";

const H2SPEC = "github.com/summerwind/h2spec/cmd/h2spec@v2.2.1+incompatible";
const GRPC_JS = ["@grpc/grpc-js@1", "@grpc/proto-loader@0.8"];

const folder = join(ROOT, ".cache/interop");
const bin = join(folder, "bin");

const lacksGo = spawnSync("go", ["version"]).status !== 0;
installFromCondaForge(folder, { grpcurl: "grpcurl", ...(lacksGo ? { go: "go-nocgo" } : {}) });
if (!existsSync(join(bin, "h2spec"))) {
  run(lacksGo ? join(bin, "go") : "go", ["install", H2SPEC], {
    env: { ...process.env, GOBIN: bin, CGO_ENABLED: "0" },
  });
}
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
