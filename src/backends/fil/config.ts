import { quote } from "../../base/status.ts";
import { booleanParameter, stringParameter } from "../../config/parameters.ts";
import { keyPath } from "../../config/paths.ts";
import type { Problems } from "../../config/problems.ts";
import { DataType, type ModelConfig } from "../../generated/model_config_pb.ts";

export const INPUT = "input__0";
export const OUTPUT = "output__0";
export const SHAP_OUTPUT = "treeshap_output";

/** The default file of each `model_type`. */
export const MODEL_FILES: ReadonlyMap<string, string> = new Map([
  ["xgboost", "xgboost.model"],
  ["xgboost_json", "xgboost.json"],
  ["xgboost_ubj", "xgboost.ubj"],
  ["lightgbm", "model.txt"],
  ["treelite_checkpoint", "checkpoint.tl"],
]);

type Form = readonly [pattern: RegExp, inWords: string];

const BOOLEAN: Form = [/^(true|yes|on|1|false|no|off|0)$/i, '"true" or "false"'];
/** Those that are read. The rest tune Triton's GPU kernels, and never change a result. */
const PARAMETERS: Readonly<Record<string, Form>> = {
  model_type: [
    new RegExp(`^(${[...MODEL_FILES.keys()].join("|")})$`),
    `one of ${[...MODEL_FILES.keys()].join(", ")}`,
  ],
  is_classifier: BOOLEAN,
  output_class: BOOLEAN,
  predict_proba: BOOLEAN,
  xgboost_allow_unknown_field: BOOLEAN,
  threshold: [/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i, 'a number, such as "0.5"'],
  cpu_nthread: [/^[+-]?\d{1,9}$/, 'a whole number, such as "4"'],
};

/** All that is wrong whatever the file holds. The backend's Python relies on it. */
export function* configProblems(config: ModelConfig): Problems {
  for (const [key, [pattern, inWords]] of Object.entries(PARAMETERS)) {
    const text = stringParameter(config, key);
    if (text === undefined || pattern.test(text.trim())) continue;
    yield { path: keyPath("parameters", key), message: `'${key}' must be ${inWords}, not ${quote(text)}` };
  }
  if (stringParameter(config, "threshold") !== undefined && !saysWhetherClassifier(config)) {
    const message = `'threshold' is for a classifier. Set 'is_classifier' to "true", or remove it.`;
    yield { path: keyPath("parameters", "threshold"), message };
  }
  if (config.modelTransactionPolicy?.decoupled) {
    const message = "a tree model answers each request once. Remove 'decoupled'.";
    yield { path: "model_transaction_policy", message };
  }
  yield* tensorProblems(config, "input", [INPUT]);
  yield* tensorProblems(config, "output", [OUTPUT, SHAP_OUTPUT]);
  if (config.input[0]?.optional)
    yield { path: "input[0].optional", message: "a tree model needs its input. Remove 'optional'." };
  if (config.output.length > 0 && config.output.every(({ name }) => name === SHAP_OUTPUT))
    yield { path: "output", message: `a tree model has the output '${OUTPUT}'. Add it.` };
}

function* tensorProblems(config: ModelConfig, side: "input" | "output", names: readonly string[]): Problems {
  for (const [index, { name, dataType }] of config[side].entries()) {
    if (!names.includes(name)) {
      const message = `a tree model has no ${side} ${quote(name)}. Name it ${names.map(quote).join(" or ")}.`;
      yield { path: `${side}[${index}].name`, message };
    }
    if (dataType !== DataType.TYPE_FP32 && dataType !== DataType.TYPE_FP64)
      yield { path: `${side}[${index}].data_type`, message: `${quote(name)} must be TYPE_FP32 or TYPE_FP64` };
  }
}

function saysWhetherClassifier(config: ModelConfig): boolean {
  return ["is_classifier", "output_class"].some((key) => stringParameter(config, key) !== undefined);
}

/** What `output__0` holds. It throws for a configuration that has problems. */
export function answerOf(config: ModelConfig): "class" | "probabilities" | "scores" {
  if (booleanParameter(config, "predict_proba")) return "probabilities";
  const isClassifier = booleanParameter(config, "output_class") ?? booleanParameter(config, "is_classifier");
  return isClassifier ? "class" : "scores";
}
