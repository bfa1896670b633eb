import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { invalid, messageOf, quote, StatusError, shorten } from "../base/status.ts";
import type { ScratchFolder } from "../worker/reaper.ts";
import { ModelFolder } from "./folder.ts";

/** Its status is the load's too: Triton's clients expect INTERNAL. */
export class UnwritableFile extends StatusError {}

/** Writes the files that came with a load request, as a model's folder. Takes the scratch folder over. */
export async function folderOfSentFiles(
  name: string,
  files: ReadonlyMap<string, Uint8Array>,
  scratch: ScratchFolder,
): Promise<ModelFolder> {
  const directory = join(scratch.path, name);
  try {
    for (const [path, content] of files) await write(directory, path, content);
    return new ModelFolder(directory, scratch);
  } catch (error) {
    await scratch[Symbol.asyncDispose]();
    throw error;
  }
}

async function write(directory: string, path: string, content: Uint8Array): Promise<void> {
  const target = join(directory, path); // As in Triton, "/1/model.py" is inside the folder too.
  if (!target.startsWith(`${directory}/`)) {
    throw invalid(
      `Invalid file parameter ${quote(`file:${path}`)}: the path must stay inside the model's folder, ` +
        "as in 'file:1/model.onnx'.",
    );
  }
  try {
    await mkdir(dirname(target), { recursive: true });
    await writeFile(target, content);
  } catch (error) {
    throw new UnwritableFile(
      "INTERNAL",
      `failed to poll from model repository: cannot write the file parameter ${quote(`file:${path}`)}: ` +
        shorten(messageOf(error)),
    );
  }
}
