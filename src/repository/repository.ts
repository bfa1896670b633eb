import { readdir, stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import { invalid, messageOf, quote } from "../base/status.ts";
import { isClutter } from "./clutter.ts";
import { ModelFolder } from "./folder.ts";

/** A place that holds models, one in each folder. */
export interface Repository {
  /** As the user gave it. */
  readonly location: string;
  /** The model, if any, whose name here overrules the one in its configuration. */
  readonly renamed?: string;
  /** The names of its models. Throws if it cannot be read: that is not the same as being empty. */
  list(): Promise<string[]>;
  has(name: string): Promise<boolean>;
  /** The model's files, on a local disk. The caller disposes the result. */
  open(name: string): Promise<ModelFolder>;
  /** For one that waits on a network: what is under way fails with the reason, and so does all that follows. */
  close?(reason: Error): void;
}

const LONGEST_NAME_BYTES = 255;

/** A model's name is one folder's name, so that it cannot lead out of a repository. */
export function isModelName(name: string): boolean {
  return !/^\.{0,2}$|[/\0]/.test(name) && Buffer.byteLength(name) <= LONGEST_NAME_BYTES;
}

export function checkModelName(name: string): void {
  if (!isModelName(name)) {
    throw invalid(`${quote(name)} cannot be the name of a model. Give the name of its folder, with no path.`);
  }
}

/** Follows links. */
export async function isFolder(path: string): Promise<boolean> {
  try {
    return (await stat(path)).isDirectory();
  } catch (error) {
    if (["ENOENT", "ENOTDIR", "ELOOP"].includes((error as NodeJS.ErrnoException).code ?? "")) return false;
    throw error;
  }
}

export async function foldersIn(directory: string): Promise<string[]> {
  const folders: string[] = [];
  for (const entry of await readdir(directory, { withFileTypes: true })) {
    if (entry.isDirectory() || (entry.isSymbolicLink() && (await isFolder(join(directory, entry.name))))) {
      folders.push(entry.name);
    }
  }
  return folders;
}

export class LocalRepository implements Repository {
  readonly location: string;
  readonly #root: string;

  constructor(location: string) {
    this.location = location;
    this.#root = resolve(location);
  }

  async list(): Promise<string[]> {
    try {
      return (await foldersIn(this.#root)).filter((name) => !isClutter(name));
    } catch (error) {
      throw invalid(
        `cannot read the model repository ${quote(this.location)}: ${messageOf(error)}. ` +
          "--model-repository must name a folder that holds one folder for each model.",
      );
    }
  }

  has(name: string): Promise<boolean> {
    return isFolder(join(this.#root, name));
  }

  async open(name: string): Promise<ModelFolder> {
    return new ModelFolder(join(this.#root, name));
  }
}
