import { quote } from "../../base/status.ts";
import type { Findings } from "../../config/findings.ts";
import type { ModelConfig, ModelOutput } from "../../generated/model_config_pb.ts";
import type { CompletedConfig, VersionFiles } from "../descriptor.ts";
import { checkModelFile } from "../model-file.ts";
import { answerOf, configProblems, INPUT, OUTPUT } from "./config.ts";
import { type ForestHeader, HOW_TO_SAVE, readHeader, TREE_MODEL } from "./header.ts";

/** Holds the configuration against the sizes in the file, as the backend's Python does at a load. */
export async function checkForest(source: VersionFiles, findings: Findings): Promise<CompletedConfig> {
  const { config } = source;
  const completed = { config, isOpen: config.input.length === 0 || config.output.length === 0 };
  const file = await checkModelFile(source, findings);
  if (!file) return completed;
  const header = await readHeader(file);
  const refusal = header ? header.refusal : `is not ${TREE_MODEL}. ${HOW_TO_SAVE}`;
  if (refusal) findings.error("default_model_filename", `${quote(file)} ${refusal}`);
  if (!header || !configProblems(config).next().done) return completed;

  const [input] = config.input;
  const columns = Number(input?.reshape?.shape.at(-1) ?? input?.dims.at(-1) ?? -1);
  const { features = columns } = header;
  if (columns !== -1 && columns !== features) {
    findings.error(
      "input[0].dims",
      `'${INPUT}' has ${columns} columns, but the model has ${features} features. Give it dims: [ ${features} ].`,
    );
  }
  for (const [index, output] of config.output.entries()) {
    const widths = widthsOf(output.name, header, config);
    const declared = declaredWidth(output, config);
    if (!widths || declared === undefined || widths.includes(declared)) continue;
    findings.error(
      `output[${index}].dims`,
      `${quote(output.name)} has dims [${output.dims.join(", ")}], but the model gives ${widths[0]} for each ` +
        `row. Give it dims: [ ${widths[0]} ], or check 'is_classifier' and 'predict_proba'.`,
    );
  }
  return completed;
}

/** The values that an output may have for each row. The first is the model's own. */
function widthsOf(name: string, header: ForestHeader, config: ModelConfig): number[] | undefined {
  const { features, targets, classes } = header;
  if (!features || !targets || !classes) return undefined;
  if (name !== OUTPUT) return [targets * classes * (features + 1)];
  const answer = answerOf(config);
  if (answer === "class") return [targets];
  const isBinary = answer === "probabilities" && targets === 1 && classes <= 2;
  return isBinary ? [classes, 3 - classes] : [targets * classes];
}

function declaredWidth({ dims, reshape }: ModelOutput, config: ModelConfig): number | undefined {
  const sizes = (reshape?.shape ?? dims).map(Number);
  if (config.maxBatchSize === 0 && sizes[0] === -1) sizes.shift();
  return sizes.includes(-1) ? undefined : sizes.reduce((product, size) => product * size, 1);
}
