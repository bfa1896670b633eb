import { createHash } from "node:crypto";
import { dirname } from "node:path";
import { invalid, quote } from "../../base/status.ts";
import { isByproduct, isSystemFile } from "../clutter.ts";
import type { StoredObject } from "./driver.ts";

/** A model's objects as files and folders, by their paths inside its folder. */
export class Manifest {
  readonly files = new Map<string, StoredObject>();
  readonly folders = new Set<string>();
  readonly digest: string;

  /** The keys start with `name` and a slash. Throws if one cannot be a path inside the folder. */
  constructor(name: string, objects: readonly StoredObject[]) {
    for (const object of objects) {
      const steps = object.key.slice(name.length).split("/").filter(Boolean);
      if (!object.key.startsWith(`${name}/`) || steps.some((step) => /^\.\.?$|\0/.test(step))) {
        throw unusable(object, "is no path inside the model's folder");
      }
      if (steps.some(isSystemFile)) continue;
      const path = steps.join("/") || ".";
      // Consoles mark a folder with an empty object whose key ends with a slash.
      const isFolder = object.key.endsWith("/");
      for (let up = isFolder ? path : dirname(path); up !== "."; up = dirname(up)) this.folders.add(up);
      if (isFolder) continue;
      if (this.files.has(path)) throw unusable(object, "is the same path as another key");
      this.files.set(path, object);
    }
    for (const [path, object] of this.files) {
      if (!this.folders.has(path)) continue;
      if (object.size > 0) throw unusable(object, "names both a file and a folder");
      this.files.delete(path); // Some tools mark a folder without the slash.
    }
    this.digest = this.#digestOf([...this.folders, ...this.files.keys()]);
  }

  /** Of the named entries and all that is in them, less what tools leave behind. */
  digestOf(names: readonly string[]): string {
    const wanted = new Set(names);
    const isWanted = (path: string): boolean => path !== "." && (wanted.has(path) || isWanted(dirname(path)));
    const counts = (path: string): boolean => isWanted(path) && !path.split("/").some(isByproduct);
    return this.#digestOf([...this.files.keys()].filter(counts));
  }

  #digestOf(paths: string[]): string {
    const hash = createHash("sha256");
    for (const path of paths.sort()) {
      const object = this.files.get(path);
      hash.update(`${path}\0${object?.size} ${object?.etag}\0`);
    }
    return hash.digest("base64");
  }
}

function unusable({ key }: StoredObject, why: string): Error {
  return invalid(`the object ${quote(key)} ${why}. Rename or delete it.`);
}
