import { isBuiltin } from "node:module";
import { fileURLToPath, pathToFileURL } from "node:url";
import type { OnResolveArgs, OnResolveResult, Plugin } from "esbuild";

const DESPINA = fileURLToPath(new URL("../../../index.js", import.meta.url));
/** Taken from Despina's own dependencies if the model has no copy. */
const LENT = ["@huggingface/tokenizers", "sharp"];
const OWN_SEARCH = Symbol("own search");

/**
 * Leaves installed packages where they are, because many read files or load native code from their folder.
 * The bundle lies elsewhere, so it names them by their full paths.
 */
export const packagesInPlace: Plugin = {
  name: "packages-in-place",
  setup(build) {
    build.onResolve({ filter: /^[^./]/ }, async (wanted) => {
      const { path, kind, importer, resolveDir, pluginData } = wanted;
      if (pluginData === OWN_SEARCH || isBuiltin(path) || /^(data|file):/.test(path)) return undefined;
      // The API must be that of the server which runs the model, whatever is installed beside it.
      if (path === "despina") return external(DESPINA, wanted);

      const search = (from: string): ReturnType<typeof build.resolve> =>
        build.resolve(path, { kind, importer, resolveDir: from, pluginData: OWN_SEARCH });
      let found = await search(resolveDir);
      if (!found.path && LENT.includes(path)) found = await search(import.meta.dirname);
      if (!found.path) return missing(wanted);
      // An alias of tsconfig.json, or a package of a workspace, may lead to source that needs compiling.
      const isSource = path.startsWith("#") || /\.([cm]?tsx?|json)$/.test(found.path);
      return isSource ? { path: found.path } : external(found.path, wanted);
    });
  },
};

function external(file: string, { kind }: OnResolveArgs): OnResolveResult {
  return { path: kind.startsWith("require") ? file : pathToFileURL(file).href, external: true };
}

/** A late import may be one that the model can do without, so only running it fails. */
function missing({ path, kind }: OnResolveArgs): OnResolveResult {
  if (kind !== "import-statement") return { path, external: true };
  const text = `cannot find the package '${path}'. Install it with npm in the model's folder, or in one above.`;
  return { errors: [{ text }] };
}
