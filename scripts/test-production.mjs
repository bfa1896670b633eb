// Tests against real S3, Kubernetes, Traefik and Prometheus servers, and of installing. Arguments go to pytest.
// PRODUCTION_ENV names the folder for those programs; what it lacks is installed there.
import { existsSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { build } from "./lib/build.mjs";
import { installFromCondaForge } from "./lib/conda.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { ROOT, run } from "./lib/shell.mjs";

const folder = resolve(process.env.PRODUCTION_ENV || join(ROOT, ".cache/production"));

/**
 * conda-forge's Prometheus has no promtool, and its tini cannot reap unless it is PID 1. Unpacking Debian's
 * packages needs no root and starts nothing.
 * @param {string} into
 * @returns {void}
 */
function unpackFromDebian(into) {
  const programs = ["prometheus", "promtool", "tini"];
  if (programs.every((program) => existsSync(join(into, "usr/bin", program)))) return;
  rmSync(into, { recursive: true, force: true });
  mkdirSync(into);
  // Only newer releases keep promtool in a package of its own.
  const download = 'cd "$1" && apt-get download prometheus tini $(apt-cache pkgnames promtool)';
  run("sh", ["-c", download, "sh", into], {
    remedy: `could not download ${programs.join(", ")}. Run apt-get update, or put them in ${into}/usr/bin.`,
  });
  for (const file of readdirSync(into)) run("dpkg", ["--extract", join(into, file), into]);
}

installFromCondaForge(folder, {
  etcd: "etcd",
  helm: "kubernetes-helm",
  "kube-apiserver": "kubernetes-server",
  minio: "minio-server",
  traefik: "traefik>=3.6",
});
// The Node.js and the Python of the Dockerfile's image.
const baseImage = join(folder, "envs/base-image");
installFromCondaForge(baseImage, { node: "nodejs=24", python3: "python=3.11" });
unpackFromDebian(join(folder, "debian"));

build();
const env = pythonEnvironment("test");
pytest(["--override-ini=testpaths=tests/production", "-n2", ...process.argv.slice(2)], {
  ...env,
  PATH: [join(folder, "bin"), join(folder, "debian/usr/bin"), env.PATH].join(":"),
  BASE_IMAGE_ENV: baseImage,
});
