import { readdir, readFile, stat } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { invalid, messageOf, quote } from "../base/status.ts";
import { isClutter } from "../repository/clutter.ts";

/** A model in the hub's layout, wherever it lies. */
export interface HubFiles {
  /** As the user wrote it. */
  readonly label: string;
  /** What an exporter takes: the hub's id, or the folder. */
  readonly id: string;
  readonly name: string;
  /** Each is `isInnerPath`. */
  readonly paths: readonly string[];
  /** What the model's page says it does. */
  readonly pipelineTag?: string | undefined;
  /** Where one of `paths` is on this machine. It may have to be downloaded first. */
  locate(path: string): Promise<string>;
}

/** A JSON file's fields, none of which can be trusted to have its usual type. */
export type JsonFields = Readonly<Record<string, unknown>>;

const MAX_JSON_BYTES = 16 * 1024 * 1024;

/** Whether a path, joined to a folder, stays inside it. */
export function isInnerPath(path: string): boolean {
  return path.split("/").every((part) => !/^\.{0,2}$|[\\\p{Cc}]/u.test(part));
}

export function fieldsOf(value: unknown): JsonFields {
  return typeof value === "object" && value !== null ? (value as JsonFields) : {};
}

/** A file that the model lacks has no fields. */
export async function readJson(files: HubFiles, path: string): Promise<JsonFields> {
  if (!files.paths.includes(path)) return {};
  const file = await files.locate(path);
  try {
    if ((await stat(file)).size > MAX_JSON_BYTES) throw new Error("it is too large");
    // The decoder drops a byte order mark. Python writes Infinity and NaN, which JSON lacks.
    const text = new TextDecoder().decode(await readFile(file));
    return fieldsOf(
      JSON.parse(text.replace(/"(?:[^"\\]|\\.)*"|(-?Infinity|NaN)/g, (all, bare) => (bare ? "null" : all))),
    );
  } catch (error) {
    throw invalid(`cannot read ${quote(path)} of ${files.label}: ${messageOf(error)}`);
  }
}

/** The files of a folder and of the folders in it. */
export async function localFiles(label: string): Promise<HubFiles> {
  const root = resolve(label);
  const entries = await readdir(root).catch((error: unknown) => {
    throw invalid(
      `cannot read ${quote(label)}: ${messageOf(error)}. Give hf:OWNER/NAME, or a model's folder.`,
    );
  });
  const paths: string[] = [];
  for (const entry of entries.filter((name) => !isClutter(name))) {
    const inner = await readdir(join(root, entry)).catch(() => undefined);
    paths.push(...(inner?.map((name) => `${entry}/${name}`) ?? [entry]));
  }
  return {
    label: quote(label),
    id: label,
    name: basename(root),
    paths: paths.filter(isInnerPath),
    locate: async (path) => join(root, path),
  };
}
