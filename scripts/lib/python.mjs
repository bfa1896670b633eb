import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { pytorchEnvironment } from "./pytorch.mjs";
import { fail, ROOT, run } from "./shell.mjs";
import { whenStale } from "./stamp.mjs";
import { installWithUv } from "./uv.mjs";

const TESTS = "tests/requirements.txt";

/**
 * Each virtual environment's folder, the requirement files that fill it, and the oldest Python 3 it can use.
 * One `withPytorch` also sees the packages of `pytorchEnvironment`.
 */
const ENVIRONMENTS = {
  start: { folder: ".venv", files: ["examples/requirements.txt"], minor: 9 },
  test: { folder: ".cache/venv/test", files: [TESTS, "tests/examples/requirements.txt"], minor: 10 },
  numpy1: { folder: ".cache/venv/numpy1", files: [TESTS, "tests/requirements-numpy1.txt"], minor: 10 },
  models: {
    folder: ".cache/venv/models",
    files: [TESTS, "tests/real_models/clients/requirements.txt"],
    minor: 10,
  },
  hub: {
    folder: ".cache/venv/hub",
    files: [TESTS, "python/environments/transformers.txt", "tests/hub_models/requirements.txt"],
    minor: 10,
    withPytorch: true,
  },
  runtimes: { folder: ".cache/venv/runtimes", files: [TESTS, "tests/runtimes/requirements.txt"], minor: 11 },
  rivals: { folder: ".cache/venv/rivals", files: ["bench/rivals/requirements.txt"], minor: 10 },
  lint: { folder: ".cache/venv/lint", files: ["scripts/requirements-lint.txt"], minor: 10 },
};

/**
 * The interpreter that environments are made from.
 * @param {number} minor
 * @returns {string}
 */
export function findPython(minor) {
  const python = process.env.PYTHON || "python3";
  const remedy =
    `Install Python 3.${minor} or later (Debian and Ubuntu: apt install python3 python3-venv), ` +
    "or set PYTHON to its path.";
  const { error, stdout } = spawnSync(python, ["--version"], { encoding: "utf8" });
  if (error) fail(`'${python}' was not found. ${remedy}`);
  const found = /^Python 3\.(\d+)/.exec(stdout);
  if (!found || Number(found[1]) < minor) fail(`'${python}' is not a recent enough Python. ${remedy}`);
  return python;
}

/**
 * Environment variables under which `python3` is the one in this folder.
 * @param {string} folder
 * @returns {NodeJS.ProcessEnv}
 */
export function activated(folder) {
  // Packages are installed without bytecode, so with this set every start would compile them again.
  const { PYTHONDONTWRITEBYTECODE: _, ...env } = process.env;
  return { ...env, PATH: `${join(ROOT, folder, "bin")}:${process.env.PATH}` };
}

/**
 * Makes a virtual environment if it is missing or stale. Returns the variables that activate it.
 * @param {keyof typeof ENVIRONMENTS} name
 * @returns {NodeJS.ProcessEnv}
 */
export function pythonEnvironment(name) {
  const { folder, files, minor } = ENVIRONMENTS[name];
  const python = join(folder, "bin/python3");
  whenStale({ stamp: join(folder, "requirements.stamp"), inputs: files, products: [python] }, () => {
    const withPytorch = "withPytorch" in ENVIRONMENTS[name];
    const base = withPytorch ? join(pytorchEnvironment(), "bin/python3") : findPython(minor);
    console.error(`Installing Python packages into ${folder}...`);
    // Not cleared: what a user added for their own models stays.
    run(base, ["-m", "venv", ...(withPytorch ? ["--system-site-packages"] : []), folder], {
      remedy: `could not create ${folder}. On Debian and Ubuntu, apt install python3-venv; then delete that folder.`,
    });
    const requirements = files.flatMap((file) => ["-r", file]);
    // A user's pip may be set up for their own index, and uv does not see the packages of a base environment.
    if (name !== "start" && !withPytorch) return installWithUv(join(ROOT, folder), requirements);
    // Compiling takes most of an install, and most modules are never imported.
    const install = ["-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"];
    run(join(ROOT, python), [...install, ...requirements], {
      remedy: `could not install ${files.join(" and ")}. Check that pip reaches its index, then run this again.`,
    });
  });
  return activated(folder);
}

/**
 * Runs a script of bench/, which shares the tests' kit.
 * @param {string} script
 * @param {NodeJS.ProcessEnv} env
 * @returns {void}
 */
export function runBench(script, env) {
  run("python3", [script, ...process.argv.slice(2)], { env: { ...env, PYTHONPATH: join(ROOT, "tests") } });
}

/**
 * @param {string[]} args
 * @param {NodeJS.ProcessEnv} env
 * @returns {void}
 */
export function pytest(args, env) {
  // The tests mostly wait, so three files at a time suit even two cores. `-n0` in `args` overrides this.
  run("python3", ["-m", "pytest", "-n3", "--dist=loadfile", ...args], { env });
}
