import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { shellQuoted } from "../../base/shell-quoted.ts";
import { unavailable } from "../../base/status.ts";
import { GPU_UNUSABLE } from "../../contract/backend.ts";
import type { Provider } from "./plan.ts";

const DESPINA = dirname(createRequire(import.meta.url).resolve("despina/package.json"));
/** The build copies it here; scripts/lib/vendor.mjs says why. */
const BINARIES = join(DESPINA, "vendor/onnxruntime-node/bin/napi-v6");
const LIBRARY = process.platform === "darwin" ? "libonnxruntime.1.dylib" : "libonnxruntime.so.1";

/** The path of ONNX Runtime's own library. Nothing is loaded. */
export function findLibrary(providers: readonly Provider[]): string {
  const folder = join(BINARIES, process.platform, process.arch);
  const library = join(folder, LIBRARY);
  if (!existsSync(library)) {
    throw unavailable(
      `Despina has no ONNX Runtime for ${process.platform} on ${process.arch}: '${library}' is missing. ` +
        "Run the model in the Python backend instead.",
    );
  }
  // ONNX Runtime loads a provider from its own folder, by way of the one that is called "shared".
  const has = (part: string): boolean => existsSync(join(folder, `libonnxruntime_providers_${part}.so`));
  // CUDA comes last, and without it no provider works.
  const missing = providers.findLast(({ name }) => !has("shared") || !has(name.toLowerCase()));
  if (missing) {
    throw unavailable(
      `${missing.name === "CUDA" ? GPU_UNUSABLE : ""}ONNX Runtime's ${missing.name} provider is not installed. ` +
        `Run 'npm run install-cuda --prefix ${shellQuoted(DESPINA)}', ` +
        "or give the model an instance_group of KIND_CPU.",
    );
  }
  return library;
}
