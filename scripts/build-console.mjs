// Bundles the console's page into the folder that the argument names.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { ROOT } from "./lib/shell.mjs";

const LIBRARIES = ["preact", "uplot"];

const notices = LIBRARIES.map(
  (name) => `/*! ${name}\n\n${readFileSync(join(ROOT, "node_modules", name, "LICENSE"), "utf8")}*/`,
);

await build({
  absWorkingDir: join(ROOT, "console"),
  entryPoints: [
    { in: "main.tsx", out: "app" },
    { in: "index.html", out: "index" },
    { in: "icon.svg", out: "icon" },
  ],
  outdir: process.argv[2],
  loader: { ".html": "copy", ".svg": "copy" },
  banner: { js: notices.join("\n"), css: "/*! Includes uPlot's styles, whose licence is in app.js. */" },
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox124", "safari17.5"],
  logLevel: "warning",
});
