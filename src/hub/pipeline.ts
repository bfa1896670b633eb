import { constants } from "node:fs";
import {
  chmod,
  copyFile,
  link,
  lstat,
  mkdir,
  mkdtemp,
  readFile,
  rename,
  rm,
  symlink,
  writeFile,
} from "node:fs/promises";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { ggufModels, isGguf } from "../backends/llama/gguf-models.ts";
import { Scope } from "../base/scope.ts";
import { invalid, messageOf, quote } from "../base/status.ts";
import { HubCache, type HubModel } from "./cache.ts";
import type { Choices } from "./choices.ts";
import { type HubFiles, type JsonFields, localFiles } from "./files.ts";
import type { Folder, Models } from "./folder.ts";
import { ggufFolder } from "./gguf-layout.ts";
import { hasOnnx } from "./onnx/weights.ts";
import { planModels } from "./plan.ts";
import { chooseQuant, namesOf, offersGguf } from "./quants.ts";
import { isCommit, isModelId, PREFIX, parseReference } from "./reference.ts";
import type { HubReport } from "./report.ts";
import { MODULES_FILE } from "./sentence-settings.ts";
import { hasCheckpoint } from "./transformers/checkpoint.ts";

export interface PipelineOptions extends Choices {
  /** Links cost nothing, but the repository then needs the cache. */
  readonly weights: "link" | "copy";
}

/** Until it is disposed, no prune removes the files that it was written from. */
export interface Pipeline extends AsyncDisposable {
  /** What clients call. */
  readonly name: string;
}

/** The package's pipeline/ folder, which is as far from dist/ as from src/. */
const TEMPLATES = fileURLToPath(new URL("../../pipeline", import.meta.url));
const TRAINED_WEIGHTS = /^(model.*\.safetensors|pytorch_model.*\.bin)$/;

/**
 * Adds to a repository the models that serve `source`.
 * `source` is `hf:OWNER/NAME[:QUANT][@REVISION]`, or a folder in the hub's layout.
 */
export async function writePipeline(
  source: string,
  repository: string,
  options: PipelineOptions,
  report: HubReport,
): Promise<Pipeline> {
  await using writing = new Scope();
  const opened = await openSource(source, report, writing);
  const { files, origin, isCached, findOriginal, remember } = opened;
  const name = options.name ?? (files.name.replace(/^\.+/, "") || "model");
  await refuseTaken(repository, [name]);
  const models = meansGguf(opened, options)
    ? new Map([[name, planGguf(opened, options, report)]])
    : await planModels({ name, origin, files, choices: options, report, findOriginal });
  await refuseTaken(repository, [...models.keys()]);
  const located = new Map<string, string>();
  for (const content of [...models.values()].flatMap((folder) => Object.values(folder))) {
    if ("hub" in content) located.set(content.hub, await files.locate(content.hub));
  }
  await remember();
  try {
    await writeModels(
      repository,
      models,
      located,
      options.weights === "link" ? symlink : isCached ? takeFromCache : copy,
    );
  } catch (error) {
    throw invalid(`cannot write to ${quote(repository)}: ${messageOf(error)}`);
  }
  const owned = writing.move();
  return { name, [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose]() };
}

interface PipelineSource {
  readonly files: HubFiles;
  readonly origin: string;
  readonly isCached: boolean;
  readonly quant?: string | undefined;
  findOriginal(config: JsonFields): Promise<HubFiles | undefined>;
  remember(): Promise<void>;
}

async function openSource(source: string, report: HubReport, owner: Scope): Promise<PipelineSource> {
  if (!source.startsWith(PREFIX)) {
    const files = await localFiles(source);
    return {
      files,
      origin: files.label,
      isCached: false,
      findOriginal: async () => undefined,
      remember: async () => {},
    };
  }
  const reference = parseReference(source);
  const cache = owner.use(new HubCache(process.env, report));
  const isPinned = isCommit(reference.revision);
  const files = await cache.open(reference, isPinned);
  return {
    files,
    origin: `${PREFIX}${files.id}@${files.commit}`,
    isCached: true,
    quant: reference.quant,
    async findOriginal(config) {
      const id = originalOf(files, config);
      return id === undefined ? undefined : cache.openIfOffered(id, isPinned || !files.isFresh);
    },
    remember: () => cache.remember(),
  };
}

/** Unless a quantisation is named, ONNX files win, and a sentence-transformers model is no language model. */
function meansGguf({ files, quant }: PipelineSource, { task, format, onnxFile }: Choices): boolean {
  const hasChoices = Boolean(task || format || onnxFile);
  const isPipeline =
    hasOnnx(files) || files.paths.includes(MODULES_FILE) || (hasChoices && hasCheckpoint(files));
  if (quant === undefined && (isPipeline || !offersGguf(files.paths))) return false;
  if (hasChoices) throw invalid("--task, --weights and --onnx-file are not for a GGUF model.");
  return true;
}

function planGguf(
  { files, origin, isCached, quant }: PipelineSource,
  { weights }: PipelineOptions,
  report: HubReport,
): Folder {
  const model = chooseQuant(files, quant);
  const all = ggufModels(files.paths);
  const others = isCached && quant === undefined && all.length > 1;
  report.info(
    `taking ${quote(model.parts[0])} of ${files.label}` +
      (others ? `. To choose, write hf:${files.id}:QUANT with one of ${namesOf(all, all)}` : ""),
  );
  return ggufFolder(model, origin, isCached && weights === "link");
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
  models: Models,
  located: ReadonlyMap<string, string>,
  place: (source: string, target: string) => Promise<void>,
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
        else await place(located.get(content.hub) as string, target);
      }
    }
    for (const name of models.keys()) await rename(join(draft, name), join(repository, name));
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
}

function copy(source: string, target: string): Promise<void> {
  return copyFile(source, target, constants.COPYFILE_FICLONE);
}

/**
 * A GGUF file takes gigabytes, so on the cache's disk it becomes a hard link. That is read-only, because a write
 * to it would reach the cache.
 */
async function takeFromCache(source: string, target: string): Promise<void> {
  if (!isGguf(source)) return copy(source, target);
  await chmod(source, 0o444)
    .then(() => link(source, target))
    .catch(() => copy(source, target));
}
