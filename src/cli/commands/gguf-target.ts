import { readlink, realpath, stat } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { MAGIC, magicOf } from "../../backends/llama/files.ts";
import { ggufModelOf, ggufModels } from "../../backends/llama/gguf-models.ts";
import { shellQuoted } from "../../base/shell-quoted.ts";
import { quote } from "../../base/status.ts";
import { UsageError } from "../usage-error.ts";

const NAMES_SHOWN = 8;
/** As in Linux. */
const MAX_LINKS = 40;

/**
 * The file to load for a GGUF file that the user named. Parts are found by their names, so a link to a part is
 * followed, but never as far as a cache's blob, whose name is a checksum.
 */
export async function firstPart(path: string): Promise<string> {
  let file: string | undefined = path;
  for (let links = 0; file !== undefined && links < MAX_LINKS; links++) {
    const { parts } = ggufModelOf(file);
    if (parts.length > 1) return parts[0];
    const target: string | undefined = await readlink(file).catch(() => undefined);
    file = target && resolve(await realpath(dirname(file)), target);
  }
  return path;
}

/** The name of the GGUF file among a folder's entries, if they are those of one model. */
export function onlyGguf(entries: readonly string[], folder: string): string | undefined {
  const files = ggufModels(entries)
    .map(({ parts }) => parts[0])
    .sort();
  const [first, second] = files;
  if (first === undefined || second === undefined) return first;
  const shown =
    files.slice(0, NAMES_SHOWN).map(quote).join(", ") + (files.length > NAMES_SHOWN ? ", ..." : "");
  throw new UsageError(
    `${quote(folder)} holds several GGUF models: ${shown}. Name one, as in despina serve ${shellQuoted(join(folder, first))}`,
  );
}

/** The caches of Hugging Face and Ollama keep GGUF files under their checksums. */
export async function refuseUnnamedGguf(path: string, text: string): Promise<void> {
  if (!(await stat(path)).isFile()) return; // Opening a pipe would wait.
  if ((await magicOf(path)) !== MAGIC) return;
  throw new UsageError(
    `${quote(text)} is a GGUF file, but its name does not end in .gguf. ` +
      `Run ln -s ${shellQuoted(path)} NAME.gguf, and serve that link.`,
  );
}
