import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./shell.mjs";
import { whenStale } from "./stamp.mjs";

const SOURCE = "node_modules/onnxruntime-node";
const COPY = "vendor/onnxruntime-node";
/** The maker's package names its licence, but does not hold the text that must go with a copy. */
const LICENSE = "scripts/lib/onnxruntime-license.txt";

/** `npm run install-cuda` runs the maker's script. Its imports, adm-zip and global-agent, are our dependencies. */
const FILES = [
  "package.json",
  "README.md",
  "script/install.js",
  "script/install-metadata.js",
  "script/install-metadata-versions.js",
  "script/install-utils.js",
  "bin/napi-v6/darwin/arm64/libonnxruntime.1.dylib",
  "bin/napi-v6/linux/arm64/libonnxruntime.so.1",
  "bin/napi-v6/linux/x64/libonnxruntime.so.1",
];

/**
 * Copies ONNX Runtime into our own package. As a dependency, onnxruntime-node would download CUDA libraries
 * in its install script, and fail the whole install where it cannot. npm would drop it if it were optional,
 * and still run the script if it were bundled.
 * @returns {void}
 */
export function vendorOnnxRuntime() {
  const inputs = [join(SOURCE, "package.json"), LICENSE, "scripts/lib/vendor.mjs"];
  whenStale({ stamp: ".cache/vendor.stamp", inputs, products: [COPY] }, () => {
    rmSync(join(ROOT, COPY), { recursive: true, force: true });
    for (const file of FILES) cpSync(join(ROOT, SOURCE, file), join(ROOT, COPY, file));
    cpSync(join(ROOT, LICENSE), join(ROOT, COPY, "LICENSE"));
    writeFileSync(join(ROOT, COPY, "NOTICE"), notice());
  });
}

/**
 * The maker's package lacks the notices for the code inside the library too.
 * @returns {string}
 */
function notice() {
  const { version } = JSON.parse(readFileSync(join(ROOT, SOURCE, "package.json"), "utf8"));
  return (
    `These files are unchanged from onnxruntime-node ${version}. Its library includes others' code, whose\n` +
    `notices are at https://github.com/microsoft/onnxruntime/blob/v${version}/ThirdPartyNotices.txt\n`
  );
}
