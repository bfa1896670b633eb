import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { unavailable } from "../../base/status.ts";
import type { Provider } from "./plan.ts";

const PACKAGE = "onnxruntime-node";
const LIBRARY = process.platform === "darwin" ? "libonnxruntime.1.dylib" : "libonnxruntime.so.1";

/** The path of ONNX Runtime's own library inside the npm package. Nothing is loaded. */
export function findLibrary(providers: readonly Provider[]): string {
  const folder = join(packageFolder(), "bin", "napi-v6", process.platform, process.arch);
  const library = join(folder, LIBRARY);
  if (!existsSync(library)) {
    throw unavailable(
      `${PACKAGE} has no ONNX Runtime for ${process.platform} on ${process.arch}: '${library}' is missing. ` +
        "Run the model in the Python backend instead.",
    );
  }
  for (const { name } of providers) {
    if (existsSync(join(folder, `libonnxruntime_providers_${name.toLowerCase()}.so`))) continue;
    throw unavailable(
      `ONNX Runtime's ${name} provider is not installed. Run ` +
        `'ONNXRUNTIME_NODE_INSTALL=cuda12 node ${join(packageFolder(), "script", "install.js")}', ` +
        "or give the model an instance_group of KIND_CPU.",
    );
  }
  return library;
}

function packageFolder(): string {
  try {
    return dirname(createRequire(import.meta.url).resolve(`${PACKAGE}/package.json`));
  } catch {
    throw unavailable(`ONNX models need the npm package ${PACKAGE}. Run 'npm install' in Despina's folder.`);
  }
}
