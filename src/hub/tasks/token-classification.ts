import { ensembleOf, type Interface, same } from "../ensemble.ts";
import { input, output } from "../folder.ts";
import { MAX_TEXT_TOKENS } from "../model-config.ts";
import { entitiesStep } from "../onnx/entities.ts";
import { readLogits } from "../onnx/scoring.ts";
import { readTextModel, textSteps } from "../onnx/text-model.ts";
import { readTextCheckpoint, textStep } from "../transformers/text-step.ts";
import type { Task } from "./task.ts";
import { textInterface } from "./text.ts";

const TEXTS = same("text", "truncate");
const ENTITIES = output("entities", "STRING");

export const TOKEN_CLASSIFICATION: Task = {
  name: "token-classification",

  detect: ({ tag, architecture }) =>
    architecture.endsWith("ForTokenClassification") || tag === "token-classification",

  async fromOnnx(source, graph) {
    const model = await readTextModel(source, graph);
    const logits = readLogits(source, model.graph, 3);
    return ensembleOf(source, interfaceOf(model.maxTokens), [
      ...textSteps(model, TEXTS, logits.tensor, "in windows"),
      entitiesStep(source, model, logits),
    ]);
  },

  async fromSafetensors(source) {
    const model = await readTextCheckpoint(source);
    const step = textStep(model, {
      script: "token_classification.py",
      declarations: [ENTITIES],
      parameters: { max_text_tokens: Math.max(MAX_TEXT_TOKENS, model.maxTokens) },
      inputs: TEXTS,
      outputs: same("entities"),
    });
    return ensembleOf(source, interfaceOf(model.maxTokens), [step]);
  },
};

function interfaceOf(maxTokens: number): Interface {
  return textInterface(maxTokens, { declarations: [input("text", "STRING"), ENTITIES] });
}
