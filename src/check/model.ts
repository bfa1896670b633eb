import { readdir } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import type { CompletedConfig } from "../backends/descriptor.ts";
import { isFile } from "../backends/model-file.ts";
import { findBackend, findBackends } from "../backends/table.ts";
import { messageOf, quote } from "../base/status.ts";
import { agentsOf, isProgram } from "../config/agents.ts";
import { sourceProblems } from "../config/checks/source.ts";
import { nameProblems, withDefaultsUnchecked } from "../config/defaults.ts";
import { Findings } from "../config/findings.ts";
import { ignoredSettings } from "../config/ignored.ts";
import { withInstanceGroups } from "../config/instances.ts";
import { type ParsedConfig, parseConfig } from "../config/read.ts";
import { closest } from "../config/suggest.ts";
import { isEnsemble } from "../config/tensor-specs.ts";
import { configProblems } from "../config/validate.ts";
import { selectVersions } from "../config/versions.ts";
import { CONFIG_FILE, configChoices, readIfThere } from "../repository/config-file.ts";
import { entriesOf, versionsIn } from "../repository/store.ts";
import { ImplicitState } from "../scheduling/sequence/state.ts";
import { checkAgents } from "./agents.ts";
import { checkBackend } from "./backends.ts";
import { checkDataFiles, checkVersions } from "./files.ts";
import { checkGateRecording } from "./gate.ts";

export interface ModelCheckOptions {
  readonly backendDirectory: string | undefined;
  readonly agentDirectory?: string | undefined;
  readonly configName: string | undefined;
}

export interface CheckedModel {
  readonly name: string;
  readonly findings: Findings;
  /** Those that it would serve, each with what is known of its configuration. */
  readonly versions: ReadonlyMap<number, CompletedConfig>;
}

/** With one of these unread, most that follows would be a false alarm. */
const ESSENTIAL_FIELDS = ["", "backend", "platform", "max_batch_size", "default_model_filename"];
/** The machine that checks need not be the one that serves. */
const ANY_DEVICES = { gpus: [], gpuFallback: true };

/** Follows a load as far as it can go without running the model's code, and goes on after each problem. */
export async function checkModel(directory: string, options: ModelCheckOptions): Promise<CheckedModel> {
  const name = basename(resolve(directory));
  const versions = new Map<number, CompletedConfig>();
  const { parsed, findings } = await readModel(name, directory, options.configName);
  await findings.attempt("", async () => {
    const available = await versionsIn(directory);
    const served = selectVersions(
      parsed.config,
      isEnsemble(parsed.config) && available.length === 0 ? [1] : available,
    );
    const isSound = !ESSENTIAL_FIELDS.some((path) => parsed.unread.has(path));
    // An ensemble needs no version folder, and a file that cannot be read may be one.
    if (isSound || !parsed.positions.has("ensemble_scheduling")) {
      await checkVersions(directory, parsed.config, { available, served }, findings);
    }
    if (!isSound) return;

    const newest = served.findLast((version) => available.includes(version));
    const versionEntries = await entriesOf(
      newest === undefined ? directory : join(directory, String(newest)),
    );
    const folder = { name, versionEntries };
    const backends = await findBackends(options.backendDirectory);
    const config = withDefaultsUnchecked(parsed.config, folder, backends);
    const backend = await findBackend(config.backend, options.backendDirectory);
    const unusable = [...sourceProblems(config, backend)];
    findings.add([...nameProblems(config, folder), ...unusable]);
    findings.add(ignoredSettings(config, backend), "warning");
    await findings.attempt("instance_group", () => withInstanceGroups(config, backend, ANY_DEVICES));
    if (!unusable.some(({ path }) => path.startsWith("model_repository_agents")))
      await checkAgents(directory, config, options.agentDirectory, findings);
    // What the files hold is known only once the program has run.
    const isRewritten = agentsOf(config).some(isProgram);
    // A name that leads out of the folder is not followed.
    const readsFiles = !isRewritten && !unusable.some(({ path }) => /file|^backend$/.test(path));
    if (readsFiles) await checkDataFiles(directory, config, findings);
    if (readsFiles) await checkGateRecording(directory, config, findings);

    const completions = readsFiles
      ? await checkBackend({ directory, config, versions: served }, options.backendDirectory, findings)
      : new Map<number, CompletedConfig>();
    for (const version of served.length > 0 ? served : [1]) {
      const found = completions.get(version) ?? { config, isOpen: isRewritten };
      const completion = { ...found, config: withDefaultsUnchecked(found.config, folder, backends) };
      await checkCompleted(
        completion,
        unusable.length === 0 && !isRewritten ? directory : undefined,
        findings,
      );
      if (served.length > 0) versions.set(version, completion);
    }
  });
  return { name, findings, versions };
}

async function readModel(
  name: string,
  directory: string,
  configName: string | undefined,
): Promise<{ parsed: ParsedConfig; findings: Findings }> {
  const read = (file: string, bytes: Uint8Array = new Uint8Array()) => {
    const parsed = parseConfig(bytes, file);
    return { parsed, findings: new Findings(name, file, parsed) };
  };
  for (const file of configChoices(configName).map((choice) => join(directory, choice))) {
    try {
      const bytes = await readIfThere(file);
      if (bytes) return read(file, bytes);
    } catch (error) {
      const unreadable = read(file);
      unreadable.findings.error("", `the file cannot be read: ${messageOf(error)}`);
      return { ...unreadable, parsed: { ...unreadable.parsed, unread: new Set([""]) } };
    }
  }
  const bare = read(directory);
  const entries = await readdir(directory).catch(() => []);
  const meant = entries.find((entry) => entry.includes(".pbtxt") || closest(entry, [CONFIG_FILE]));
  if (meant) bare.findings.warn("", `${quote(meant)} is not read. Rename it to ${CONFIG_FILE}.`);
  for (const version of await versionsIn(directory).catch(() => [])) {
    const misplaced = join(directory, String(version), CONFIG_FILE);
    if (await isFile(misplaced))
      bare.findings.warn("", `${quote(misplaced)} is not read. Move it up, into ${quote(directory)}.`);
  }
  return bare;
}

/** Without a `directory`, no file is read. */
async function checkCompleted(
  { config, isOpen }: CompletedConfig,
  directory: string | undefined,
  findings: Findings,
): Promise<void> {
  const problems = configProblems(config);
  // The model's code may yet fill in its tensors and raise its batch size.
  const mendable = problems.filter(
    ({ path }) => isOpen && /^(input|output|batch_|model_warmup)|preferred_batch_size/.test(path),
  );
  findings.add(mendable, "warning");
  findings.add(problems.filter((problem) => !mendable.includes(problem)));
  const { case: scheduling, value } = config.schedulingChoice;
  if (!directory || problems.length > 0 || scheduling !== "sequenceBatching") return;
  await findings.attempt("sequence_batching.state", () => ImplicitState.load(config, value, directory));
}
