import { open, readdir } from "node:fs/promises";
import { join } from "node:path";
import { invalid, quote } from "../../base/status.ts";
import type { VersionFiles } from "../descriptor.ts";
import { isFile } from "../model-file.ts";
import { ggufModelOf, ggufModels } from "./gguf-models.ts";

export const MODEL_FILE = "model.gguf";
export const MAGIC = "GGUF";
const LFS_POINTER = "vers";

/**
 * The paths of a version's GGUF files. Without a `model.gguf`, the folder's only model stands for it, so that
 * each version may keep the name that it was published under.
 */
export async function findModelFiles({ directory, version, config }: VersionFiles): Promise<string[]> {
  const folder = join(directory, String(version));
  let path = join(folder, config.defaultModelFilename);
  if (config.defaultModelFilename === MODEL_FILE && !(await isFile(path))) {
    const models = ggufModels(await readdir(folder).catch(() => []));
    const [only = MODEL_FILE, ...others] = models.map(({ parts }) => parts[0]);
    if (others.length > 0) {
      throw invalid(
        `${quote(folder)} holds several models: ${[only, ...others].map(quote).join(", ")}. ` +
          "Name one in 'default_model_filename'.",
      );
    }
    path = join(folder, only);
  }
  const paths = [...ggufModelOf(path).parts];
  for (const part of paths) await checkStart(part, paths.length > 1);
  return paths;
}

/** The first bytes of a file, which say what kind it is. */
export async function magicOf(path: string): Promise<string> {
  await using file = await open(path);
  const { buffer } = await file.read(Buffer.alloc(MAGIC.length));
  return buffer.toString("latin1");
}

async function checkStart(path: string, isPart: boolean): Promise<void> {
  if (!(await isFile(path))) {
    const remedy = isPart ? "Put all the parts of the model in one folder." : "Put the model there.";
    throw invalid(`unable to find '${path}'. ${remedy}`);
  }
  const start = await magicOf(path);
  if (start === LFS_POINTER)
    throw invalid(`'${path}' is a Git LFS pointer, not a model. Run 'git lfs pull'.`);
  if (start !== MAGIC) throw invalid(`'${path}' is not a GGUF file. Download or convert it again.`);
}
