import { readdir } from "node:fs/promises";
import { basename, dirname, extname, join } from "node:path";
import { ggufModelOf, isGguf } from "../backends/llama/gguf-models.ts";
import { backendNamed } from "../backends/table.ts";
import { isClutter, isEnvironment } from "../repository/clutter.ts";

/** The file may lie in a home folder. The nearest files are watched. */
const MAX_FILES = 500;
const MAX_FOLDERS = 50;

/** The files whose change reloads a lone model, from its folder. Logs and data beside it do not count. */
export async function watchedFiles(file: string, backend: string): Promise<string[]> {
  const root = dirname(file);
  const own = basename(file);
  if (isGguf(own)) return [...ggufModelOf(own).parts];
  const { sources, suffixes = [], companions = [] } = backendNamed(backend).loneFile ?? {};
  const stem = basename(own, extname(own));
  if (!sources) return [own, ...suffixes.map((end) => own + end), ...companions.map((end) => stem + end)];

  const files = new Set([own]);
  const folders = [""];
  for (const folder of folders) {
    const entries = await readdir(join(root, folder), { withFileTypes: true }).catch(() => []);
    if (folder !== "" && isEnvironment(entries.map(({ name }) => name))) continue;
    for (const entry of entries.filter(({ name }) => !isClutter(name))) {
      const path = join(folder, entry.name);
      if (entry.isDirectory()) {
        if (folders.length < MAX_FOLDERS) folders.push(path);
      } else if (sources.test(entry.name) && files.size < MAX_FILES) files.add(path);
    }
  }
  return [...files];
}
