import { readFile } from "node:fs/promises";
import { basename, extname, join } from "node:path";
import type { BackendDescriptor } from "../../backends/descriptor.ts";
import { isFile } from "../../backends/model-file.ts";
import { BACKENDS } from "../../backends/table.ts";
import { quote } from "../../base/status.ts";
import { PYTHON_FILE } from "../../config/backend-traits.ts";

/** The files that `despina serve` takes on their own. */
export const EXTENSIONS: readonly string[] = [...new Set(BACKENDS.flatMap(extensionsOf))];

/** Those of the runtimes that come with the server, which are never a model's mere data. */
const NATIVE_EXTENSIONS = BACKENDS.filter(({ create }) => create).flatMap(extensionsOf);

export async function backendOfFile(path: string): Promise<BackendDescriptor | undefined> {
  for (const backend of BACKENDS) {
    const { marker, recognizes } = backend.loneFile ?? {};
    if (marker === basename(path)) return backend;
    if (!extensionsOf(backend).includes(extname(path))) continue;
    // Opening a pipe would wait.
    if (!recognizes || ((await isFile(path)) && (await recognizes(path)))) return backend;
  }
  return undefined;
}

/** For a file that no backend takes. `kinds` lists what can be served. */
export function whyNotServed(file: string, kinds: string): string {
  const extension = extname(file);
  const refusal = BACKENDS.find((backend) => formatExtensions(backend).includes(extension))?.loneFile
    ?.refusal;
  const claimant = BACKENDS.find((backend) => extensionsOf(backend).includes(extension));
  if (refusal && !claimant) return refusal;
  const expected = claimant?.loneFile?.expected;
  const reason = expected ? `: it is not ${expected}` : "";
  return `${quote(file)} is no kind of model that serve knows${reason}. Give ${kinds}.`;
}

/** The entry that makes a folder one model. A `model.py` comes before the weights that it opens. */
export async function ownModelFile(
  folder: string,
  entries: readonly string[],
  mayBeRepository: boolean,
): Promise<string | undefined> {
  const named = (extensions: readonly string[]): Promise<string | undefined> =>
    firstModelFile(
      folder,
      extensions.map((end) => `model${end}`).filter((name) => entries.includes(name)),
    );
  const native = await named(NATIVE_EXTENSIONS);
  const marker = entries.find(isMarker);
  // MLflow keeps a model's code, which often has this name.
  if (marker && native === PYTHON_FILE)
    return (await readFile(join(folder, native), "utf8")).includes("TritonPythonModel") ? native : marker;
  return native ?? marker ?? (mayBeRepository ? undefined : await named(EXTENSIONS));
}

export async function firstModelFile(folder: string, names: readonly string[]): Promise<string | undefined> {
  for (const name of names) if (await backendOfFile(join(folder, name))) return name;
  return undefined;
}

export function isMarker(name: string): boolean {
  return BACKENDS.some(({ loneFile }) => loneFile?.marker === name);
}

/** Whether a version folder's file of this name is a model. */
export function namesModel(name: string): boolean {
  const isFormat = BACKENDS.some(({ formats }) => formats.some(({ filename }) => filename === name));
  return name.startsWith("model.") || isFormat || isMarker(name);
}

function extensionsOf(backend: BackendDescriptor): readonly string[] {
  const { loneFile } = backend;
  return (
    loneFile?.extensions ??
    (!loneFile || loneFile.refusal || loneFile.marker ? [] : formatExtensions(backend))
  );
}

function formatExtensions({ formats }: BackendDescriptor): string[] {
  return formats.map(({ filename }) => extname(filename));
}
