import { ensembleOf, same } from "../ensemble.ts";
import type { JsonFields } from "../files.ts";
import { output } from "../folder.ts";
import { IMAGE, isTimm } from "../image.ts";
import { activationOf, labelsOf } from "../model-config.ts";
import { imageSteps, readImageModel } from "../onnx/image-model.ts";
import { rankingStep, readImageLogits } from "../onnx/image-ranking.ts";
import { imageStep } from "../transformers/image-step.ts";
import type { Task } from "./task.ts";

const TOP_K = 5;
const SCORES = same("label", "score", "top_labels", "top_scores");
/** Of any length, so that `top_k` is all there is to edit. */
const OUTPUTS = [
  output("label", "STRING"),
  output("score", "FP32"),
  output("top_labels", "STRING", [-1]),
  output("top_scores", "FP32", [-1]),
];
const INTERFACE = { declarations: [IMAGE, ...OUTPUTS] };

export const IMAGE_CLASSIFICATION: Task = {
  name: "image-classification",

  detect({ tag, architecture, config }) {
    if (tag === "image-feature-extraction" || (isTimm(config) && config.num_classes === 0)) return false;
    const hasHead = architecture.includes("ForImageClassification");
    return tag === "image-classification" || hasHead || (tag === "" && isTimm(config));
  },

  async fromOnnx(source, graph) {
    const model = await readImageModel(source, graph);
    const logits = readImageLogits(source, model.graph);
    const parameters = { activation: activationOf(source.config, logits.labels.length), top_k: TOP_K };
    return ensembleOf(source, INTERFACE, [
      ...imageSteps(model, logits.tensor),
      rankingStep(logits, parameters, OUTPUTS, SCORES),
    ]);
  },

  async fromSafetensors(source) {
    const step = await imageStep(source, {
      script: "image_classification.py",
      declarations: OUTPUTS,
      parameters: { activation: activationOf(source.config, countLabels(source.config)), top_k: TOP_K },
      outputs: SCORES,
    });
    return ensembleOf(source, INTERFACE, [step]);
  },
};

function countLabels(config: JsonFields): number {
  return (isTimm(config) && Number(config.num_classes)) || labelsOf(config).length;
}
