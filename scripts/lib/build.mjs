import { chmodSync, cpSync, existsSync, readFileSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { fail, filesIn, ROOT, run } from "./shell.mjs";
import { whenStale } from "./stamp.mjs";
import { vendorOnnxRuntime } from "./vendor.mjs";

export const SERVER = "dist/cli/main.js";
const CONSOLE = "dist/console";
const SDKS = "repository/cloud/sdks";

/**
 * @param {string} path
 * @returns {any}
 */
function readJson(path) {
  return JSON.parse(readFileSync(join(ROOT, path), "utf8"));
}

/** @returns {void} */
function checkNode() {
  const oldest = readJson("package.json").engines.node.replace(">=", "");
  if (process.versions.node.localeCompare(oldest, "en", { numeric: true }) < 0) {
    fail(`this is Node.js ${process.versions.node}. Install ${oldest} or later from https://nodejs.org.`);
  }
}

/**
 * Installs the locked npm packages, unless they are all there.
 * @returns {void}
 */
export function installPackages() {
  checkNode();
  const complete = Object.entries(readJson("package-lock.json").packages).every(([folder, locked]) => {
    const manifest = join(folder, "package.json");
    return existsSync(join(ROOT, manifest)) ? readJson(manifest).version === locked.version : locked.optional;
  });
  if (complete) return;
  console.error("Installing npm packages...");
  // The flags override what an enclosing `npm install --global` or NODE_ENV=production passes down.
  run("npm", ["ci", "--global=false", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"]);
}

/**
 * Runs a program from node_modules. `npm run` puts these on PATH, but plain `node` does not.
 * @param {string} name
 * @param {string[]} args
 * @returns {void}
 */
export function runTool(name, args) {
  run(name, args, {
    env: { ...process.env, PATH: `${join(ROOT, "node_modules/.bin")}:${process.env.PATH}` },
  });
}

/**
 * Brings src/generated up to date with proto/.
 * @returns {void}
 */
export function generate() {
  installPackages();
  const inputs = ["package-lock.json", "buf.gen.yaml", ...filesIn("proto", ".proto")];
  whenStale({ stamp: ".cache/generate.stamp", inputs, products: ["src/generated"] }, () =>
    runTool("buf", ["generate"]),
  );
}

/**
 * Brings the console's page up to date with console/.
 * @returns {void}
 */
function buildConsole() {
  const script = "scripts/build-console.mjs";
  const sources = [".ts", ".tsx", ".css", ".html", ".svg"].flatMap((suffix) => filesIn("console", suffix));
  const shared = ["src/base/shell-quoted.ts", "src/tensor/datatype.ts", "src/tensor/float16.ts"];
  const inputs = ["package-lock.json", script, ...shared, ...sources];
  whenStale({ stamp: ".cache/console.stamp", inputs, products: [`${CONSOLE}/app.js`] }, () =>
    run(process.execPath, [script, join(ROOT, CONSOLE)]),
  );
}

/**
 * Bundles the cloud stores' SDKs, which are no dependencies of the package.
 * @returns {string[]} The bundles and their licences.
 */
function bundleSdks() {
  const [script, folder] = ["scripts/build-sdks.mjs", ".cache/sdks"];
  const inputs = ["package-lock.json", script, ...filesIn(`src/${SDKS}`, ".ts")];
  whenStale({ stamp: ".cache/sdks.stamp", inputs, products: [`${folder}/LICENSES.txt`] }, () => {
    rmSync(join(ROOT, folder), { recursive: true, force: true });
    run(process.execPath, [script, join(ROOT, folder)]);
  });
  return filesIn(folder, "");
}

/**
 * Brings dist/ up to date with src/.
 * @returns {void}
 */
export function build() {
  generate();
  vendorOnnxRuntime();
  buildConsole();
  const sdks = bundleSdks();
  const inputs = ["package-lock.json", "tsconfig.json", ...sdks, ...filesIn("src", ".ts")];
  whenStale({ stamp: ".cache/build.stamp", inputs, products: [SERVER] }, () => {
    console.error("Building...");
    runTool("tsc", []);
    for (const file of sdks) cpSync(join(ROOT, file), join(ROOT, "dist", SDKS, basename(file)));
    // Emptying dist/ first would pull the workers' code from under a server that is running.
    for (const built of [...filesIn("dist", ".js"), ...filesIn("dist", ".d.ts")]) {
      if (built.startsWith(CONSOLE)) continue;
      if (!inputs.includes(built.replace(/^dist(.*)\.(js|d\.ts)$/, "src$1.ts"))) rmSync(join(ROOT, built));
    }
    if (existsSync(join(ROOT, SERVER))) chmodSync(join(ROOT, SERVER), 0o755);
  });
}
