import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { quote } from "../base/status.ts";
import type { Findings } from "../config/findings.ts";
import type { VersionFiles } from "./descriptor.ts";

export function isFile(path: string): Promise<boolean> {
  return stat(path).then(
    (found) => found.isFile(),
    () => false,
  );
}

/** The path of the version's `default_model_filename`. If there is no such file, that is a finding. */
export async function checkModelFile(
  { directory, version, config }: VersionFiles,
  findings: Findings,
): Promise<string | undefined> {
  const folder = join(directory, String(version));
  const file = join(folder, config.defaultModelFilename);
  if (await isFile(file)) return file;
  const [other] = (await readdir(folder)).filter((name) => /\.(py|pt|m?[jt]s)$/.test(name));
  const fix = other
    ? `Rename ${quote(other)}, or name it in 'default_model_filename'.`
    : "Put the model there.";
  findings.error("default_model_filename", `unable to find ${quote(file)}. ${fix}`);
  return undefined;
}
