import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { isFile } from "../backends/model-file.ts";
import { quote } from "../base/status.ts";
import type { Findings } from "../config/findings.ts";
import { keyPath } from "../config/paths.ts";
import { rolloutFolderProblems } from "../config/rollout.ts";
import { isEnsemble } from "../config/tensor-specs.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { readLabels } from "../model/labels.ts";
import { foldersIn } from "../repository/repository.ts";

const MODEL_FILE = /^model\.|\.(onnx|pt|py|ts)$/;
/** Such as v1, 01 and version_2. */
const ALMOST_A_VERSION = /^(?:v|version)?[-_ ]?0*(\d+)(?:\.0)?$/i;

export async function checkVersions(
  directory: string,
  config: ModelConfig,
  { available, served }: Record<"available" | "served", readonly number[]>,
  findings: Findings,
): Promise<void> {
  const renames = (await foldersIn(directory)).flatMap((folder) => {
    const number = ALMOST_A_VERSION.exec(folder)?.[1];
    return number === undefined || number === folder
      ? []
      : [{ folder, fix: `Rename ${quote(folder)} to ${quote(number)}.` }];
  });
  if (available.length === 0 && !isEnsemble(config)) {
    const stray = (await readdir(directory)).find((name) => MODEL_FILE.test(name));
    const move = `${stray ? `Move ${quote(stray)}` : "Put its files"} into ${quote(join(directory, "1/"))}.`;
    findings.error("", `the model has no version folder. ${renames[0]?.fix ?? move}`);
    return;
  }
  for (const { folder, fix } of renames)
    findings.warn("", `${quote(folder)} is not read as a version. ${fix}`);

  const missing = rolloutFolderProblems(config, available);
  findings.add(missing);
  const policy = config.versionPolicy?.policyChoice;
  const folders = `Add the folder, or choose among those that exist: ${available.join(", ") || "none"}.`;
  if (served.length === 0 && missing.length === 0)
    findings.error("version_policy", `'version_policy' selects no version. ${folders}`);
  else if (policy?.case === "specific") {
    for (const [index, version] of policy.value.versions.entries()) {
      if (served.includes(Number(version))) continue;
      findings.warn(
        `version_policy.specific.versions[${index}]`,
        `version ${version} has no folder. ${folders}`,
      );
    }
  }
}

/** Labels and the data of warmup samples. */
export async function checkDataFiles(
  directory: string,
  config: ModelConfig,
  findings: Findings,
): Promise<void> {
  for (const [index, output] of config.output.entries()) {
    await findings.attempt(`output[${index}].label_filename`, () =>
      readLabels({ ...config, output: [output] }, directory),
    );
  }
  for (const [index, sample] of config.modelWarmup.entries()) {
    for (const [name, { inputDataType: data }] of Object.entries(sample.inputs)) {
      if (data.case !== "inputDataFile" || sample.batchSize === 0) continue;
      const file = join(directory, "warmup", data.value);
      if (await isFile(file)) continue;
      const path = `${keyPath(`model_warmup[${index}].inputs`, name)}.input_data_file`;
      findings.error(path, `unable to find ${quote(file)}. Add it, or use 'zero_data' or 'random_data'.`);
    }
  }
}
