// Tests against real S3, Kubernetes, Traefik and Prometheus servers, and of installing. Arguments go to pytest.
// PRODUCTION_ENV names the folder for those programs; what it lacks is installed there.
import { existsSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { build } from "./lib/build.mjs";
import { pytest, pythonEnvironment } from "./lib/python.mjs";
import { ROOT, run } from "./lib/shell.mjs";

const folder = resolve(process.env.PRODUCTION_ENV || join(ROOT, ".cache/production"));

/**
 * @param {string} prefix
 * @param {Record<string, string>} packages By a program that each one holds.
 * @returns {void}
 */
function installFromCondaForge(prefix, packages) {
  if (Object.keys(packages).every((program) => existsSync(join(prefix, "bin", program)))) return;
  const action = existsSync(join(prefix, "conda-meta")) ? "install" : "create";
  const options = ["--yes", "--quiet", "--prefix", prefix, "--channel=conda-forge"];
  run("micromamba", [action, ...options, ...Object.values(packages)]);
}

/**
 * Unpacks Debian's Prometheus, since conda-forge's has no promtool. That needs no root and starts nothing.
 * @param {string} into
 * @returns {void}
 */
function unpackPrometheus(into) {
  if (existsSync(join(into, "usr/bin/promtool"))) return;
  rmSync(into, { recursive: true, force: true });
  mkdirSync(into);
  // Newer releases keep promtool in a package of its own.
  const download = 'cd "$1" && apt-get download prometheus $(apt-cache pkgnames promtool | grep -x promtool)';
  run("sh", ["-c", download, "sh", into], {
    remedy: `could not download Prometheus. Run apt-get update, or put it and promtool in ${into}/usr/bin.`,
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
// What the Dockerfile's base image and its apt-get step would provide.
const baseImage = join(folder, "envs/base-image");
installFromCondaForge(baseImage, { node: "nodejs=24", python3: "python=3.11", tini: "tini" });
unpackPrometheus(join(folder, "debian"));

build();
const env = pythonEnvironment("test");
pytest(["--override-ini=testpaths=tests/production", "-n2", ...process.argv.slice(2)], {
  ...env,
  PATH: [join(folder, "bin"), join(folder, "debian/usr/bin"), env.PATH].join(":"),
  BASE_IMAGE_ENV: baseImage,
});
