import { constants } from "node:fs";
import { copyFile, lstat, mkdir, mkdtemp, readFile, rename, rm, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { invalid, messageOf, quote } from "../base/status.ts";
import { HubCache, type HubModel } from "./cache.ts";
import type { Choices } from "./choices.ts";
import { type HubFiles, type JsonFields, localFiles } from "./files.ts";
import { type Folder, layout } from "./layout.ts";
import { planPipeline } from "./plan.ts";
import { isCommit, isModelId, PREFIX, parseReference } from "./reference.ts";
import type { HubReport } from "./report.ts";

export interface PipelineOptions extends Choices {
  /** Links cost nothing, but the repository then needs the cache. */
  readonly weights: "link" | "copy";
}

/** The package's pipeline/ folder, which is as far from dist/ as from src/. */
const TEMPLATES = fileURLToPath(new URL("../../pipeline", import.meta.url));
const TRAINED_WEIGHTS = /^(model.*\.safetensors|pytorch_model.*\.bin)$/;

/**
 * Adds to a repository the models that make `source` take text, and returns the name of their ensemble.
 * `source` is `hf:OWNER/NAME[@REVISION]`, or a folder in the hub's layout.
 */
export async function writePipeline(
  source: string,
  repository: string,
  options: PipelineOptions,
  report: HubReport,
): Promise<string> {
  const { files, origin, findOriginal, remember } = await openSource(source, report);
  const name = options.name ?? (files.name.replace(/^\.+/, "") || "model");
  await refuseTaken(repository, [name]);
  const plan = await planPipeline(files, findOriginal, options, report);
  const models = layout(name, plan, origin);
  await refuseTaken(repository, [...models.keys()]);
  const located = new Map<string, string>();
  for (const content of [...models.values()].flatMap((folder) => Object.values(folder))) {
    if ("hub" in content) located.set(content.hub, await files.locate(content.hub));
  }
  await remember();
  try {
    await writeModels(repository, models, located, options);
  } catch (error) {
    throw invalid(`cannot write to ${quote(repository)}: ${messageOf(error)}`);
  }
  return name;
}

interface PipelineSource {
  readonly files: HubFiles;
  readonly origin: string;
  findOriginal(config: JsonFields): Promise<HubFiles | undefined>;
  remember(): Promise<void>;
}

async function openSource(source: string, report: HubReport): Promise<PipelineSource> {
  if (!source.startsWith(PREFIX)) {
    const files = await localFiles(source);
    return { files, origin: files.label, findOriginal: async () => undefined, remember: async () => {} };
  }
  const reference = parseReference(source);
  const cache = new HubCache(process.env, report);
  const isPinned = isCommit(reference.revision);
  const files = await cache.open(reference, isPinned);
  return {
    files,
    origin: `${PREFIX}${files.id}@${files.commit}`,
    async findOriginal(config) {
      const id = originalOf(files, config);
      return id === undefined ? undefined : cache.openIfOffered(id, isPinned || !files.isFresh);
    },
    remember: () => cache.remember(),
  };
}

/**
 * Conversions, such as those for Transformers.js, leave out the files that say how to pool. A model that has
 * trained weights of its own is no conversion: its base model may well pool in another way.
 */
function originalOf({ id, paths, baseModel }: HubModel, config: JsonFields): string | undefined {
  if (paths.some((path) => TRAINED_WEIGHTS.test(path))) return undefined;
  const exportedFrom = String(config._name_or_path);
  const original = baseModel ?? (exportedFrom.includes("/") && isModelId(exportedFrom) ? exportedFrom : id);
  return original === id ? undefined : original;
}

async function refuseTaken(repository: string, names: readonly string[]): Promise<void> {
  for (const path of names.map((name) => join(repository, name))) {
    if (await lstat(path).catch(() => undefined)) {
      throw invalid(`${quote(path)} exists, and may hold your edits. Remove it, or choose another --name.`);
    }
  }
}

/** Each folder appears whole, so a server that watches the repository never reads half of one. */
async function writeModels(
  repository: string,
  models: ReadonlyMap<string, Folder>,
  located: ReadonlyMap<string, string>,
  { weights }: PipelineOptions,
): Promise<void> {
  await mkdir(repository, { recursive: true });
  const draft = await mkdtemp(join(repository, ".pull-"));
  try {
    for (const [name, folder] of models) {
      for (const [path, content] of Object.entries(folder)) {
        const target = join(draft, name, path);
        await mkdir(dirname(target), { recursive: true });
        if ("text" in content) await writeFile(target, content.text);
        // Not copyFile: an installed package may be read-only, and the copy is there to be edited.
        else if ("template" in content)
          await writeFile(target, await readFile(join(TEMPLATES, content.template)));
        else if (weights === "link") await symlink(located.get(content.hub) as string, target);
        else await copyFile(located.get(content.hub) as string, target, constants.COPYFILE_FICLONE);
      }
    }
    for (const name of models.keys()) await rename(join(draft, name), join(repository, name));
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
}
