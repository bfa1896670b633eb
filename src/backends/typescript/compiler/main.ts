/** The program that compiles a model: `main.js ENTRY`. It writes a `Compiled` to the control socket, as JSON. */
import { Socket } from "node:net";
import { dirname, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { type BuildFailure, build, type Message } from "esbuild";
import { Descriptor } from "../../../worker/frame.ts";
import type { Compiled } from "../plan.ts";
import { asWritten, LOCATION_BANNER, LOCATION_NAMES, ownLocations } from "./locations.ts";
import { packagesInPlace } from "./packages.ts";

const MAX_MESSAGES = 20;
const MAX_QUOTED_CHARACTERS = 160;

const [entry = ""] = process.argv.slice(2);

function describe({ text, location }: Message): string {
  if (!location) return text;
  const { file, line, column, lineText } = asWritten(location);
  const quoted = lineText.trim().slice(0, MAX_QUOTED_CHARACTERS);
  return `${resolve(dirname(entry), file)}:${line}:${column + 1}: ${text}\n    ${quoted}`;
}

// Files of CommonJS that are bundled call `require` for Node's own modules and for packages.
const banner =
  'import { createRequire as __despinaRequire } from "node:module"; ' +
  `const require = __despinaRequire(${JSON.stringify(entry)}); ${LOCATION_BANNER}`;

const outcome = await build({
  entryPoints: [entry],
  absWorkingDir: dirname(entry),
  write: false,
  bundle: true,
  format: "esm",
  platform: "node",
  target: `node${process.versions.node}`,
  // As Node.js resolves, without what only bundlers look for.
  conditions: ["module-sync"],
  mainFields: ["main"],
  // An import runs, whatever its package says about side effects.
  ignoreAnnotations: true,
  sourcemap: "inline",
  sourceRoot: pathToFileURL(`${dirname(entry)}/`).href,
  sourcesContent: false,
  banner: { js: banner },
  define: LOCATION_NAMES,
  plugins: [ownLocations, packagesInPlace],
  logLevel: "silent",
}).catch((failure: BuildFailure) => {
  if (!failure.errors) throw failure;
  return failure;
});

const first = (messages: readonly Message[]): string[] => messages.slice(0, MAX_MESSAGES).map(describe);
const code = "outputFiles" in outcome ? (outcome.outputFiles[0]?.text ?? "") : "";
const compiled: Compiled = { code, errors: first(outcome.errors), warnings: first(outcome.warnings) };
new Socket({ fd: Descriptor.CONTROL, readable: false }).write(JSON.stringify(compiled));
