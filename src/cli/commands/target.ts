import { readdir, stat } from "node:fs/promises";
import { basename, dirname, extname, join, resolve } from "node:path";
import { ggufName, isGguf } from "../../backends/llama/gguf-models.ts";
import { shellQuoted } from "../../base/shell-quoted.ts";
import { messageOf, quote } from "../../base/status.ts";
import { localFiles } from "../../hub/files.ts";
import { CLOUD_SCHEMES, cloudLocation, openBucket } from "../../repository/cloud/table.ts";
import { isClutter } from "../../repository/clutter.ts";
import { foldersIn } from "../../repository/repository.ts";
import { homeOf } from "../../server/lone-file.ts";
import type { LoneModel } from "../../server/options.ts";
import { didYouMean } from "../suggest.ts";
import { UsageError } from "../usage-error.ts";
import { firstPart, onlyGguf, refuseUnnamedGguf } from "./gguf-target.ts";
import {
  backendOfFile,
  EXTENSIONS,
  firstModelFile,
  isMarker,
  namesModel,
  ownModelFile,
  whyNotServed,
} from "./lone-files.ts";

export type ServeTarget = LoneModel | { readonly kind: "repository" } | { readonly kind: "hub" };

const KINDS = `a repository, a model's folder or file (${EXTENSIONS.join(", ")}), or hf:OWNER/NAME`;
const HUB_FILES = ["tokenizer.json", "tokenizer_config.json", "vocab.txt", "model.safetensors"];
const NAMES_SHOWN = 8;
const LISTING_TIMEOUT_MS = 120_000;
const VERSION = /^\d+$/;

/** What the operand of `serve` names. Throws a `UsageError` if it is nothing that can be served. */
export async function findTarget(text: string): Promise<ServeTarget> {
  if (text.startsWith("hf:")) return { kind: "hub" };
  const location = cloudLocation(text); // Before any message repeats it.
  if (location) {
    using bucket = await openBucket(location);
    const { objects, folders } = await bucket.list("", "shallow", AbortSignal.timeout(LISTING_TIMEOUT_MS));
    const files = objects.map(({ key }) => key).filter((key) => key !== "" && !isClutter(key));
    if (files.length > 0 && folders.every((folder) => isClutter(folder.slice(0, -1))))
      throw noModel(text, files);
    return { kind: "repository" };
  }
  const path = resolve(text);
  try {
    return await ((await stat(path)).isDirectory() ? folderTarget(path, text) : fileTarget(path, text));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === undefined) throw error;
    const isAbsent = code === "ENOENT" || code === "ENOTDIR";
    throw isAbsent ? await notFound(text) : new UsageError(`cannot read ${quote(text)}: ${messageOf(error)}`);
  }
}

/** `named` is what the user pointed at: the file, or its folder. */
async function fileTarget(path: string, text: string, named = nameOf(path)): Promise<ServeTarget> {
  if (basename(path) === "config.pbtxt") return folderTarget(dirname(path), dirname(text));
  const backend = await backendOfFile(path);
  if (!backend) {
    await refuseUnnamedGguf(path, text);
    throw new UsageError(whyNotServed(text, KINDS));
  }
  const inVersionFolder = homeOf(path) !== dirname(path);
  const name = (inVersionFolder && basename(homeOf(path))) || named;
  return { kind: "file", name, path: isGguf(path) ? await firstPart(path) : path, backend: backend.name };
}

function nameOf(file: string): string {
  if (isMarker(basename(file))) return basename(dirname(file)) || "model";
  return isGguf(file) ? ggufName(file) : basename(file, extname(file));
}

async function folderTarget(path: string, text: string): Promise<ServeTarget> {
  const entries = (await readdir(path)).filter((name) => !isClutter(name));
  const folders = (await foldersIn(path)).filter((name) => !isClutter(name));
  const isConfigured = entries.includes("config.pbtxt");
  const lone: LoneModel = { kind: "folder", name: basename(path), path };
  if (await hasVersions(path, folders, isConfigured)) return lone;
  if (!isConfigured && entries.includes("config.json") && HUB_FILES.some((name) => entries.includes(name))) {
    const { paths } = await localFiles(text);
    if (!entries.some(isGguf) || paths.some((each) => each.endsWith(".onnx"))) return { kind: "hub" };
  }
  const hasModels = await anyMayBeModel(path, folders);
  const file =
    (await ownModelFile(path, entries, hasModels)) ??
    (hasModels || entries.some((name) => name.endsWith(".onnx")) ? undefined : onlyGguf(entries, text));
  if (file) return fileTarget(join(path, file), join(text, file), lone.name || "model");
  if (isConfigured) return lone; // An ensemble needs no version folder.
  const model = folders.length === 0 && (await firstModelFile(path, entries));
  if (model) {
    throw new UsageError(
      `${quote(text)} holds no model folders. Did you mean despina serve ${shellQuoted(join(text, model))}?`,
    );
  }
  if (entries.length === 0 || hasModels) return { kind: "repository" };
  throw noModel(
    text,
    entries.map((name) => (folders.includes(name) ? `${name}/` : name)),
  );
}

/** A model that is laid out wrongly counts, and so does one that is yet to be written: its load says more. */
async function anyMayBeModel(path: string, folders: readonly string[]): Promise<boolean> {
  for (const folder of folders) {
    const entries = await readdir(join(path, folder)).catch(() => []);
    if (entries.length === 0 || entries.some((name) => /^v?\d+$|^model\.|\.pbtxt$/i.test(name))) return true;
  }
  return false;
}

function noModel(text: string, found: readonly string[]): UsageError {
  const shown = found.toSorted().slice(0, NAMES_SHOWN).map(quote).join(", ");
  const more = found.length > NAMES_SHOWN ? ` and ${found.length - NAMES_SHOWN} more` : "";
  return new UsageError(
    `${quote(text)} holds no model, only ${shown}${more}. Give ${KINDS}. A repository has a folder for each ` +
      "model, as in NAME/1/model.onnx; to start on one that has none yet, use despina --model-repository=DIR.",
  );
}

/** A repository may have a model that is called `1`, but that holds no model file itself. */
async function hasVersions(
  path: string,
  folders: readonly string[],
  isConfigured: boolean,
): Promise<boolean> {
  for (const folder of folders.filter((name) => VERSION.test(name))) {
    if (isConfigured || (await readdir(join(path, folder))).some((name) => namesModel(name) || isGguf(name)))
      return true;
  }
  return false;
}

async function notFound(text: string): Promise<UsageError> {
  if (/^[a-z][a-z\d]+:\/\//i.test(text)) {
    // The rest of an address may hold credentials.
    const id = /^https:\/\/huggingface\.co\/([\w.-]+\/[\w.-]+)/.exec(text)?.[1];
    return new UsageError(
      `serve takes no address but ${CLOUD_SCHEMES}. ${id ? `Did you mean hf:${id}?` : `Give ${KINDS}.`}`,
    );
  }
  const folder = dirname(text);
  const neighbours = await readdir(folder).catch(() => undefined);
  const hint =
    didYouMean(basename(text), neighbours ?? [], folder === "." ? "" : join(folder, "/")) ||
    (!neighbours && /^\w[\w.-]*\/[\w.-]+(:[\w.-]+)?$/.test(text)
      ? ` For the hub's model, write hf:${text}`
      : ` Give ${KINDS}.`);
  return new UsageError(`${quote(text)} does not exist.${hint}`);
}
