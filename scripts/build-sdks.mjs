// Bundles each module of src/repository/cloud/sdks into the folder that the argument names, beside the licences
// of what it holds. Installed as packages, these SDKs would take far more room.
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { filesIn, ROOT } from "./lib/shell.mjs";

/**
 * @param {string} folder A package's.
 * @returns {string}
 */
function noticeOf(folder) {
  const { name, version, license, author } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice|copying)/i.test(file));
  const texts = files.map((file) => readFileSync(join(folder, file), "utf8"));
  const readme = join(folder, "README.md");
  // A few packages keep their licence at the end of their README.
  if (texts.length === 0 && existsSync(readme))
    texts.push(/^(#+ )?licen[cs]e\b.*/ims.exec(readFileSync(readme, "utf8"))?.[0] ?? "");
  return [`==== ${name} ${version} (${license}) ${author?.name ?? author ?? ""}`, ...texts].join("\n\n");
}

const outdir = /** @type {string} */ (process.argv[2]);
const { metafile } = await build({
  absWorkingDir: ROOT,
  entryPoints: filesIn("src/repository/cloud/sdks", ".ts"),
  outdir,
  banner: {
    js:
      "/*! The licences of the bundled packages are in LICENSES.txt. */\n" +
      'import { createRequire as requireFor } from "node:module"; const require = requireFor(import.meta.url);',
  },
  bundle: true,
  minify: true,
  keepNames: true, // The SDKs tell errors apart by them.
  platform: "node",
  format: "esm",
  target: "node20.19",
  metafile: true,
  logLevel: "warning",
});

const bundled = Object.values(metafile.outputs).flatMap(({ inputs }) => Object.keys(inputs));
const packages = new Set(
  bundled.flatMap((file) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []),
);
const notices = [...packages].sort().map((folder) => noticeOf(join(ROOT, folder)));
writeFileSync(join(outdir, "LICENSES.txt"), notices.join("\n\n"));
