import { ensembleOf, type Interface, same } from "../ensemble.ts";
import { input, lines, OPTIONAL, output } from "../folder.ts";
import { activationOf, labelsOf } from "../model-config.ts";
import { readLogits, scoringStep } from "../onnx/scoring.ts";
import { readTextModel, textSteps } from "../onnx/text-model.ts";
import { readTextCheckpoint, textStep } from "../transformers/text-step.ts";
import type { Task } from "./task.ts";
import { textInterface } from "./text.ts";

const TEXTS = same("text", "text_pair", "truncate");
const SCORES = same("label", "score", "scores");

export const CLASSIFICATION: Task = {
  name: "classification",

  detect: ({ tag, architecture }) =>
    architecture.endsWith("ForSequenceClassification") || tag === "text-classification",

  async fromOnnx(source, graph) {
    const model = await readTextModel(source, graph);
    const logits = readLogits(source, model.graph);
    return ensembleOf(source, interfaceOf(logits.labels, model.maxTokens), [
      ...textSteps(model, TEXTS, logits.tensor),
      scoringStep(logits, activationOf(source.config, logits.labels.length), SCORES),
    ]);
  },

  async fromSafetensors(source) {
    const model = await readTextCheckpoint(source);
    const labels = labelsOf(source.config);
    const step = textStep(model, {
      script: "classification.py",
      declarations: [output("label", "STRING"), output("score", "FP32"), output("scores", "FP32", [-1])],
      parameters: { activation: activationOf(source.config, labels.length) },
      inputs: TEXTS,
      outputs: SCORES,
    });
    return ensembleOf(source, interfaceOf(labels, model.maxTokens), [step]);
  },
};

function interfaceOf(labels: readonly string[], maxTokens: number): Interface {
  return textInterface(maxTokens, {
    declarations: [
      input("text", "STRING"),
      input("text_pair", "STRING", [1], OPTIONAL),
      output("label", "STRING"),
      output("score", "FP32"),
      output("scores", "FP32", [labels.length], ' label_filename: "labels.txt"'),
    ],
    files: { "labels.txt": lines(...labels) },
  });
}
