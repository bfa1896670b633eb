import { basename, dirname } from "node:path";
import { invalid } from "../../base/status.ts";
import { fieldsOf, type HubFiles, readJson } from "../files.ts";
import { MODULES_FILE } from "../sentence-settings.ts";
import type { Source } from "../source.ts";

const SAFETENSORS = "model.safetensors";
const PICKLE = "pytorch_model.bin";
const INDEX = ".index.json";
/** Configurations, vocabularies and templates. */
const SETTINGS = /\.(json|txt|model|jinja|spm|tiktoken|codes)$/;
/** What training leaves behind, which can be large. */
const LEFTOVER = /^(trainer_state|.*_results|requirements)\.|\.index\.json$/;

/** Whether it has weights that transformers reads. */
export function hasCheckpoint({ paths }: Pick<HubFiles, "paths">): boolean {
  return [SAFETENSORS, PICKLE].some((name) => paths.includes(name) || paths.includes(name + INDEX));
}

/** The files that transformers and sentence-transformers need, with one copy of the weights. */
export async function checkpointFiles(source: Source): Promise<string[]> {
  const { files, choices } = source;
  const modules = Object.values(await readJson(files, MODULES_FILE)).map((each) =>
    String(fieldsOf(each).path || "."),
  );
  const folders = [...new Set([".", ...modules])];
  const weights: string[] = [];
  for (const folder of folders)
    weights.push(...(await weightsIn(folder === "." ? "" : `${folder}/`, source)));
  if (weights.length === 0) {
    const adapter = files.paths.includes("adapter_config.json")
      ? " It is an adapter: merge it into its base model."
      : "";
    throw invalid(`${files.label} has no ${SAFETENSORS}.${adapter || " Check its name, or its files."}`);
  }
  const isWanted = (name: string): boolean =>
    (SETTINGS.test(name) && !LEFTOVER.test(name)) || (choices.trustsCode && name.endsWith(".py"));
  return [
    ...files.paths.filter((path) => folders.includes(dirname(path)) && isWanted(basename(path))),
    ...weights,
  ];
}

async function weightsIn(prefix: string, { files, choices }: Source): Promise<string[]> {
  for (const name of [SAFETENSORS, PICKLE]) {
    const path = [prefix + name, prefix + name + INDEX].find((each) => files.paths.includes(each));
    if (path === undefined) continue;
    if (name === PICKLE && !choices.trustsCode) {
      throw invalid(
        `${files.label} has its weights only as a pickle, ${path}, which can run code when it is read. ` +
          "If you trust its publisher, add --trust-remote-code.",
      );
    }
    if (!path.endsWith(INDEX)) return [path];
    const shards = [...new Set(Object.values(fieldsOf((await readJson(files, path)).weight_map)))];
    const paths = shards.map((shard) => prefix + String(shard));
    const isUsable = (each: string): boolean =>
      files.paths.includes(each) && (name === PICKLE || each.endsWith(".safetensors"));
    const odd = paths.find((each) => !isUsable(each));
    if (odd) throw invalid(`${path} of ${files.label} names ${odd}, which is not among its weights.`);
    return [path, ...paths];
  }
  return [];
}
