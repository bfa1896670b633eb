import { readdir } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { invalid, messageOf, quote } from "../base/status.ts";
import { CONFIG_FILE } from "../repository/config-file.ts";
import { LocalRepository } from "../repository/repository.ts";
import { entriesOf, versionsIn } from "../repository/store.ts";
import { checkSteps } from "./ensembles.ts";
import { type CheckedModel, checkModel, type ModelCheckOptions } from "./model.ts";

interface ModelLocation {
  readonly name: string;
  readonly directory: string;
  /** Absolute. */
  readonly repository: string;
  /** False for the neighbour of a model that was named by itself: it is read only as an ensemble's step. */
  readonly isTarget: boolean;
}

/** Each of `directories` is a repository, or the folder of one model, or its config.pbtxt. */
export async function checkAll(
  directories: readonly string[],
  options: ModelCheckOptions,
): Promise<CheckedModel[]> {
  const byFolder = new Map<string, ModelLocation>();
  for (const directory of directories) {
    for (const location of await locationsIn(
      basename(directory) === CONFIG_FILE ? dirname(directory) : directory,
    )) {
      const folder = resolve(location.directory);
      if (!byFolder.get(folder)?.isTarget) byFolder.set(folder, location);
    }
  }
  const locations = [...byFolder.values()];
  const names = locations.map(({ name }) => name);
  const checked = new Map<ModelLocation, CheckedModel>();
  const check = async (location: ModelLocation): Promise<CheckedModel> => {
    const model = checked.get(location) ?? (await checkModel(location.directory, options));
    checked.set(location, model);
    return model;
  };

  const models: CheckedModel[] = [];
  for (const location of locations.filter(({ isTarget }) => isTarget)) {
    const model = await check(location);
    const find = async (name: string): Promise<CheckedModel | undefined> => {
      const named = locations.filter((other) => other.name === name);
      const found = named.find(({ repository }) => repository === location.repository) ?? named[0];
      return found && check(found);
    };
    await checkSteps(model, { names, find });
    const twin = locations.find(
      (other) => other.isTarget && other !== location && other.name === location.name,
    );
    if (twin) {
      const fix = "Rename one, or serve them with --model-namespacing=true.";
      model.findings.warn("name", `${quote(twin.directory)} has the same name. ${fix}`);
    }
    models.push(model);
  }
  return models;
}

async function locationsIn(given: string): Promise<ModelLocation[]> {
  // The rest of an address may hold credentials.
  if (/^[a-z][a-z\d]+:\/\//i.test(given))
    throw invalid("check reads local folders only. Copy the repository to one.");
  const isModel = await isModelFolder(given).catch((error: unknown) => {
    const cause = (error as NodeJS.ErrnoException).code === "ENOTDIR" ? "it is no folder" : messageOf(error);
    throw invalid(`cannot read ${quote(given)}: ${cause}. Name a model repository, or a model's folder.`);
  });
  const directory = isModel && (await isVersionFolder(given)) ? join(given, "..") : given;
  const root = isModel ? join(directory, "..") : directory;
  const own = isModel ? [basename(resolve(directory))] : [];
  const listing = new LocalRepository(root).list();
  const names = new Set([...own, ...(await (isModel ? listing.catch(() => []) : listing))]);
  if (names.size === 0) throw invalid(`${quote(directory)} holds no models. Each model is a folder in it.`);
  return [...names].sort().map((name) => ({
    name,
    directory: own.includes(name) ? directory : join(root, name),
    repository: resolve(root),
    isTarget: !isModel || own.includes(name),
  }));
}

/** Not a model that has a number for a name: that has versions of its own, or is an ensemble and has no files. */
async function isVersionFolder(directory: string): Promise<boolean> {
  if (!/^\d+$/.test(basename(resolve(directory)))) return false;
  return (await versionsIn(directory)).length === 0 && (await entriesOf(directory)).length > 0;
}

async function isModelFolder(directory: string): Promise<boolean> {
  if ((await readdir(directory)).includes(CONFIG_FILE)) return true;
  for (const version of ["", ...(await versionsIn(directory))]) {
    if ((await entriesOf(join(directory, String(version)))).some(({ isDirectory }) => !isDirectory))
      return true;
  }
  return false;
}
