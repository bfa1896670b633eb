import { readFile } from "node:fs/promises";
import { dirname } from "node:path";
import { pathToFileURL } from "node:url";
import type { Plugin } from "esbuild";

/** Stands for `import.meta` in each file. */
export const META_NAME = "__despinaMeta";

/** For the top of the bundle, where `import.meta` keeps its meaning. */
export const META_BANNER = "const __despinaResolve = import.meta.resolve;";

const NAMESPACE = "despina-meta";

/**
 * Gives each file the `import.meta` of its own place, not the bundle's. The import that does so goes at the
 * end of the file, where it moves no line.
 */
export const ownLocations: Plugin = {
  name: "own-locations",
  setup(build) {
    build.onLoad({ filter: /\.[cm]?[jt]sx?$/, namespace: "file" }, async ({ path }) => {
      const source = await readFile(path, "utf8");
      if (!/\bimport\s*\.\s*meta\b/.test(source)) return undefined;
      return { contents: `${source}\n;import ${META_NAME} from "${NAMESPACE}";`, loader: "default" };
    });
    build.onResolve({ filter: new RegExp(`^${NAMESPACE}$`) }, ({ importer }) => ({
      path: importer,
      namespace: NAMESPACE,
    }));
    build.onLoad({ filter: /./, namespace: NAMESPACE }, ({ path }) => {
      const place = JSON.stringify({ url: pathToFileURL(path).href, filename: path, dirname: dirname(path) });
      return {
        contents: `const place = ${place};
          export default { ...place, resolve: (name) => __despinaResolve(name, place.url) };`,
      };
    });
  },
};
