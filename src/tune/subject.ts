/** The model to tune and its steps, as the user's files have them. */

import { readdir } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { BACKENDS } from "../backends/table.ts";
import { invalid, quote } from "../base/status.ts";
import { withDefaultsUnchecked } from "../config/defaults.ts";
import { readConfig } from "../config/read.ts";
import { isDecoupled, isEnsemble, stepModels } from "../config/tensor-specs.ts";
import { decodeFile } from "../config/text/decode.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { CONFIG_FILE, configChoices, readIfThere } from "../repository/config-file.ts";
import { isFolder, isModelName } from "../repository/repository.ts";
import { entriesOf, versionsIn } from "../repository/store.ts";

export interface WrittenModel {
  /** Of its configuration's file. Empty if it has none. */
  readonly text: string;
  readonly written: ModelConfig;
}

export interface Subject {
  readonly repository: string;
  readonly name: string;
  /** It, and then its steps. */
  readonly models: ReadonlyMap<string, WrittenModel>;
  /** Whether any of them is code, which may call other models or read their files. */
  readonly mayCallOthers: boolean;
}

const GRAPH_BACKENDS = ["onnxruntime", "openvino", "tensorflow", "fil"];

export async function readSubject(path: string, configName: string | undefined): Promise<Subject> {
  const folder = resolve(basename(path) === CONFIG_FILE ? dirname(path) : path);
  const [repository, name] = [dirname(folder), basename(folder)];
  await checkIsModel(folder, path);
  const models = new Map<string, WrittenModel>();
  const names = new Set([name]);
  let mayCallOthers = false;
  for (const each of names) {
    const directory = join(repository, each);
    if (!isModelName(each) || !(await isFolder(directory)))
      throw invalid(
        `the ensemble has a step ${quote(each)}, which is not beside it in ${quote(repository)}. Put it there.`,
      );
    const model = await writtenIn(directory, configName);
    models.set(each, model);
    refuseUntunable(model.written, each);
    for (const step of stepModels(model.written)) names.add(step);
    const version = Math.max(...(await versionsIn(directory)));
    const versionEntries = version >= 0 ? await entriesOf(join(directory, String(version))) : [];
    const config = withDefaultsUnchecked(model.written, { name: each, versionEntries }, BACKENDS);
    mayCallOthers ||= !isEnsemble(config) && !GRAPH_BACKENDS.includes(config.backend);
  }
  return { repository, name, models, mayCallOthers };
}

async function checkIsModel(folder: string, shown: string): Promise<void> {
  const remedy = "Give one model's folder in a repository, such as models/NAME";
  if (shown.startsWith("hf:"))
    throw invalid(`${quote(shown)} is on the hub. Run despina pull first. ${remedy}.`);
  if (!(await isFolder(folder))) throw invalid(`${quote(shown)} is no folder. ${remedy}.`);
  if ((await readdir(folder)).includes(CONFIG_FILE) || (await versionsIn(folder)).length > 0) return;
  throw invalid(`${quote(shown)} has neither a config.pbtxt nor a version's folder. ${remedy}.`);
}

async function writtenIn(directory: string, configName: string | undefined): Promise<WrittenModel> {
  for (const choice of configChoices(configName)) {
    const path = join(directory, choice);
    const bytes = await readIfThere(path);
    if (bytes) return { text: decodeFile(bytes).text, written: readConfig(bytes, path) };
  }
  return { text: "", written: readConfig(Buffer.alloc(0), CONFIG_FILE) };
}

/** Once more after the load, since a model may complete its own configuration. */
export function refuseUntunable(config: ModelConfig, name: string): void {
  const refuse = (why: string): Error =>
    invalid(`model ${quote(name)} cannot be tuned: ${why}. Set its instance_group by hand.`);
  if (config.schedulingChoice.case === "sequenceBatching")
    throw refuse(
      "it serves sequences, whose requests cannot be replayed out of order or without their state",
    );
  if (isDecoupled(config))
    throw refuse("it is decoupled, and a rate and a p99 of requests say little about streams");
}
