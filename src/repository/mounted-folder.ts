import { basename, dirname, join } from "node:path";
import { invalid, quote } from "../base/status.ts";
import { isEnsemble, stepModels } from "../config/tensor-specs.ts";
import { configIn } from "./config-file.ts";
import { ModelFolder } from "./folder.ts";
import { isFolder, LocalRepository, type Repository } from "./repository.ts";
import { versionsIn } from "./store.ts";

/** The steps of each. */
type Ensembles = ReadonlyMap<string, readonly string[]>;

/** An unpacked archive as a repository, whose main model goes by a name that its loader chooses. */
export class MountedFolder implements Repository {
  readonly location: string;
  readonly renamed: string;
  /** The folder of each model, the main one first. */
  readonly folders: ReadonlyMap<string, string>;

  private constructor(location: string, name: string, main: string, others: readonly string[]) {
    this.location = location;
    this.renamed = name;
    this.folders = new Map([
      [name, join(location, main)],
      ...others.map((each): [string, string] => [each, join(location, each)]),
    ]);
  }

  /** `path` is one model's folder, or holds one model, or an ensemble with its steps. */
  static async open(path: string, name: string): Promise<MountedFolder> {
    if (!(await isFolder(path))) throw invalid(`${quote(path)} is no folder. Unpack the model there first.`);
    const names = await new LocalRepository(path).list();
    const versions = await versionsIn(path);
    if ((await configIn(path, undefined)) || (versions.length > 0 && versions.length === names.length)) {
      checkSteps(await ensemblesIn(dirname(path), [basename(path)]), []);
      return new MountedFolder(dirname(path), name, basename(path), []);
    }
    const ensembles = await ensemblesIn(path, names);
    checkSteps(ensembles, names);
    const main = mainModel(path, names, ensembles);
    const others = names.filter((each) => each !== main);
    if (others.includes(name))
      throw invalid(`${quote(main)} cannot be loaded as ${quote(name)}, which lies beside it. Rename that.`);
    return new MountedFolder(path, name, main, others);
  }

  async list(): Promise<string[]> {
    return [...this.folders.keys()];
  }

  async has(name: string): Promise<boolean> {
    return this.folders.has(name);
  }

  async open(name: string): Promise<ModelFolder> {
    return new ModelFolder(this.folders.get(name) as string);
  }
}

async function ensemblesIn(path: string, names: readonly string[]): Promise<Ensembles> {
  const ensembles = new Map<string, readonly string[]>();
  for (const name of names) {
    const file = await configIn(join(path, name), undefined);
    if (file && isEnsemble(file.config)) ensembles.set(name, stepModels(file.config));
  }
  return ensembles;
}

/** A step that is missing would be looked for in the other archives, which may be anybody's. */
function checkSteps(ensembles: Ensembles, names: readonly string[]): void {
  for (const [ensemble, steps] of ensembles) {
    const missing = steps.find((step) => !names.includes(step));
    if (missing === undefined) continue;
    throw invalid(
      `ensemble ${quote(ensemble)} lacks its step ${quote(missing)}. Pack their folders side by side.`,
    );
  }
}

function mainModel(path: string, names: readonly string[], ensembles: Ensembles): string {
  const steps = [...ensembles.values()].flat();
  const [main, another] =
    ensembles.size > 0 ? [...ensembles.keys()].filter((name) => !steps.includes(name)) : names;
  if (main !== undefined && another === undefined) return main;
  throw invalid(
    `cannot tell which model of ${quote(path)} to serve: it has ${names.join(", ") || "none"}. ` +
      "Pack one model, or one ensemble with its steps.",
  );
}
