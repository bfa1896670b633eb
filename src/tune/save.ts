/** The only writes to the user's repository. */
import { createHash, randomUUID } from "node:crypto";
import { constants, createReadStream } from "node:fs";
import { access, copyFile, lstat, mkdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { invalid, messageOf, quote } from "../base/status.ts";
import { decodeFile } from "../config/text/decode.ts";
import { CONFIGS_FOLDER, readIfThere } from "../repository/config-file.ts";
import { isFolder } from "../repository/repository.ts";
import type { ModelFiles } from "./server-slot.ts";

export const CONFIG_NAME = "tuned";

const HEADER = /^# Written by despina tune, which will not replace it once it is edited\. (\w+)\n/;

export function tunedPath(repository: string, model: string): string {
  return join(repository, model, CONFIGS_FOLDER, `${CONFIG_NAME}.pbtxt`);
}

function signed(text: string): string {
  const body = text.replace(HEADER, "");
  const digest = createHash("sha256").update(body).digest("hex").slice(0, 16);
  return `# Written by despina tune, which will not replace it once it is edited. ${digest}\n${body}`;
}

/** Throws unless a tuned.pbtxt could be written, and would replace nothing of the user's. */
export async function checkWritable(repository: string, model: string): Promise<void> {
  const path = tunedPath(repository, model);
  const stats = await lstat(path).catch(() => undefined);
  // Line ends do not count, since Git may change them.
  const text = stats?.isFile() ? decodeFile((await readIfThere(path)) ?? Buffer.alloc(0)).text : "";
  if (stats && signed(text) !== text)
    throw invalid(
      `${quote(path)} was written or edited by hand, and --write would replace it. Rename it first.`,
    );
  const folder = (await isFolder(dirname(path))) ? dirname(path) : join(repository, model);
  await access(folder, constants.W_OK).catch((error) => {
    throw invalid(
      `--write cannot write to ${quote(folder)}: ${messageOf(error)}. Tune a copy that you may change.`,
    );
  });
}

/** Returns the paths. Weights come first and each file appears whole, because a server may be polling. */
export async function save(repository: string, changes: readonly ModelFiles[]): Promise<string[]> {
  const written: string[] = [];
  for (const { model } of changes) await checkWritable(repository, model);
  for (const { model, added } of changes) {
    for (const [name, source] of added) {
      const path = join(repository, model, name);
      written.push(path);
      if (await lstat(path).catch(() => undefined)) {
        if ((await digestOf(path)) === (await digestOf(source))) continue;
        throw invalid(`${quote(path)} exists, and --write would replace it. Rename it first.`);
      }
      await place(join(repository, model), path, (draft) => copyFile(source, draft));
    }
  }
  for (const { model, text } of changes) {
    const path = tunedPath(repository, model);
    await mkdir(dirname(path), { recursive: true });
    await place(dirname(path), path, (draft) => writeFile(draft, signed(text)));
    written.push(path);
  }
  return written;
}

async function place(folder: string, path: string, write: (draft: string) => Promise<void>): Promise<void> {
  // An editor's backup, by its name, so that a server passes over it.
  const draft = join(folder, `.${randomUUID()}~`);
  try {
    await write(draft);
    await rename(draft, path);
  } catch (error) {
    await rm(draft, { force: true });
    throw invalid(`cannot write ${quote(path)}: ${messageOf(error)}`);
  }
}

async function digestOf(path: string): Promise<string> {
  const hash = createHash("sha256");
  await pipeline(createReadStream(path), hash);
  return hash.digest("hex");
}
