/** Gives each file the `import.meta` and `__dirname` of its own place, not the bundle's. */
import { readFile } from "node:fs/promises";
import { dirname } from "node:path";
import { pathToFileURL } from "node:url";
import type { Location, Plugin } from "esbuild";

export const LOCATION_NAMES = {
  "import.meta": "__despinaLocation",
  __filename: "__despinaLocation.filename",
  __dirname: "__despinaLocation.dirname",
};

/** For the top of the bundle, where `import.meta` keeps its meaning. */
export const LOCATION_BANNER = "const __despinaResolve = import.meta.resolve;";

const PREFIX_END = "/*despina*/";

/** What it adds shares the file's first line, so that no line moves. */
export const ownLocations: Plugin = {
  name: "own-locations",
  setup(build) {
    build.onLoad({ filter: /\.[cm]?[jt]sx?$/, namespace: "file" }, async ({ path }) => {
      const source = await readFile(path, "utf8");
      if (!/\bimport\s*\.\s*meta\b|\b__(dir|file)name\b/.test(source)) return undefined;
      const [url, file, folder] = [pathToFileURL(path), path, dirname(path)].map((each) =>
        JSON.stringify(each),
      );
      const place = `{ url: ${url}, filename: ${file}, dirname: ${folder}, resolve: (name) => __despinaResolve(name, ${url}) }`;
      const code = source.replace(/^\ufeff/, "").replace(/^#!/, "//");
      return { contents: `const __despinaLocation = ${place};${PREFIX_END}${code}`, loader: "default" };
    });
  },
};

/** A place as it is in the user's file. Columns count bytes. */
export function asWritten(location: Location): Location {
  const at = location.line === 1 ? location.lineText.indexOf(PREFIX_END) : -1;
  if (at < 0) return location;
  const prefix = location.lineText.slice(0, at + PREFIX_END.length);
  const column = location.column - Buffer.byteLength(prefix);
  return { ...location, column, lineText: location.lineText.slice(prefix.length) };
}
