import { readFile } from "node:fs/promises";
import type { CompletedConfig, VersionFiles } from "../backends/descriptor.ts";
import { findBackendFile } from "../backends/python/code.ts";
import { completesItself } from "../backends/python/descriptor.ts";
import { BUILT_IN, findBackend, missingBackend } from "../backends/table.ts";
import { VLLM } from "../backends/vllm/descriptor.ts";
import { readVllmSettings } from "../backends/vllm/settings.ts";
import { quote } from "../base/status.ts";
import type { Findings } from "../config/findings.ts";
import { suggestName } from "../config/suggest.ts";
import { isEnsemble } from "../config/tensor-specs.ts";

/** Has the backend look at the model's own file in each version. */
export async function checkBackend(
  { directory, config, versions }: Omit<VersionFiles, "version"> & { readonly versions: readonly number[] },
  backendDirectory: string | undefined,
  findings: Findings,
): Promise<Map<number, CompletedConfig>> {
  const completions = new Map<number, CompletedConfig>();
  if (isEnsemble(config) || config.backend === "") return completions;
  const backend = await findBackend(config.backend, backendDirectory);
  const { name, check, alternative } = backend;
  if (check) {
    for (const version of versions)
      completions.set(version, await check({ directory, version, config }, findings));
    return completions;
  }

  if (name === VLLM.name) {
    for (const version of versions)
      await findings.attempt("backend", () => readVllmSettings(directory, version));
  }
  const file = await findBackendFile(name, backendDirectory);
  if (!file) {
    const longer = BUILT_IN.find((known) => known.startsWith(name));
    const fix = longer
      ? `Did you mean ${quote(longer)}?`
      : alternative === undefined && suggestName(name, BUILT_IN, "");
    const message = fix ? `Despina has no backend ${quote(name)}. ${fix}` : missingBackend(backend).message;
    findings.error(findings.wrote("backend") ? "backend" : "platform", message);
  }
  const isOpen = !file || completesItself(await readFile(file, "utf8"));
  return new Map(versions.map((version) => [version, { config, isOpen }]));
}
