import { join } from "node:path";
import { ROOT, run } from "./shell.mjs";
import { whenStale } from "./stamp.mjs";

const FOLDER = ".cache/venv/uv";
const UV = join(FOLDER, "bin/uv");

/**
 * Fills a virtual environment with uv, in seconds where pip takes minutes. Environments share their files.
 * @param {string} folder
 * @param {string[]} args As for `pip install`.
 * @returns {void}
 */
export function installWithUv(folder, args) {
  const python = join(folder, "bin/python3");
  whenStale({ stamp: join(FOLDER, "stamp"), inputs: ["scripts/lib/uv.mjs"], products: [UV] }, () => {
    const install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--upgrade"];
    run(python, [...install, "--target", FOLDER, "uv==0.14.0"]);
  });
  const options = ["--quiet", "--system-certs", "--cache-dir=.cache/uv", `--python=${python}`];
  run(join(ROOT, UV), ["pip", "install", ...options, ...args], {
    remedy: `could not fill ${folder}. Check that uv reaches its index (UV_DEFAULT_INDEX), then run this again.`,
  });
}
