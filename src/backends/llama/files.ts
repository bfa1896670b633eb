import { open, readdir } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { invalid, quote } from "../../base/status.ts";
import type { VersionFiles } from "../descriptor.ts";
import { isFile } from "../model-file.ts";

export const MODEL_FILE = "model.gguf";
export const GGUF = /\.gguf$/i;
const PART = /^(.*)-(\d{5})-of-(\d{5})\.gguf$/s;
const MAGIC = "GGUF";
const LFS_POINTER = "vers";

/** All the files of the model that this one is a part of, in order. */
export function partsOf(filename: string): string[] {
  const [, stem, , count] = PART.exec(filename) ?? [];
  if (!Number(count)) return [filename];
  const numbers = Array.from({ length: Number(count) }, (_, at) => String(at + 1).padStart(5, "0"));
  return numbers.map((number) => `${stem}-${number}-of-${count}.gguf`);
}

/** The first file of each model among these. A projector for images is no model. */
export function modelsAmong(files: readonly string[]): string[] {
  const weights = files.filter((name) => GGUF.test(name) && !/^\.|mmproj/i.test(name));
  return [...new Set(weights.map((name) => partsOf(name)[0] as string))];
}

/**
 * The paths of a version's GGUF files. Without a `model.gguf`, the folder's only model stands for it, so that
 * each version may keep the name that it was published under.
 */
export async function findModelFiles({ directory, version, config }: VersionFiles): Promise<string[]> {
  const folder = join(directory, String(version));
  let path = join(folder, config.defaultModelFilename);
  if (config.defaultModelFilename === MODEL_FILE && !(await isFile(path))) {
    const [only = MODEL_FILE, ...others] = modelsAmong(await readdir(folder).catch(() => []));
    if (others.length > 0) {
      throw invalid(
        `${quote(folder)} holds several models: ${[only, ...others].map(quote).join(", ")}. ` +
          "Name one in 'default_model_filename'.",
      );
    }
    path = join(folder, only);
  }
  const paths = partsOf(basename(path)).map((name) => join(dirname(path), name));
  for (const part of paths) await checkStart(part, paths.length > 1);
  return paths;
}

async function checkStart(path: string, isPart: boolean): Promise<void> {
  if (!(await isFile(path))) {
    const remedy = isPart ? "Put all the parts of the model in one folder." : "Put the model there.";
    throw invalid(`unable to find '${path}'. ${remedy}`);
  }
  const file = await open(path);
  const { buffer } = await file.read(Buffer.alloc(MAGIC.length)).finally(() => file.close());
  const start = buffer.toString("latin1");
  if (start === LFS_POINTER)
    throw invalid(`'${path}' is a Git LFS pointer, not a model. Run 'git lfs pull'.`);
  if (start !== MAGIC) throw invalid(`'${path}' is not a GGUF file. Download or convert it again.`);
}
