import { invalid } from "../../base/status.ts";
import { ensembleOf, type Interface, same } from "../ensemble.ts";
import { fieldsOf } from "../files.ts";
import { input, output } from "../folder.ts";
import { activationOf, givesOneScore, isDecoder, labelsOf } from "../model-config.ts";
import { readLogits, scoringStep } from "../onnx/scoring.ts";
import { readTextModel, textSteps } from "../onnx/text-model.ts";
import type { SentenceSettings } from "../sentence-settings.ts";
import type { Source } from "../source.ts";
import { readTextCheckpoint, textStep } from "../transformers/text-step.ts";
import type { Task } from "./task.ts";
import { textInterface } from "./text.ts";

const PAIR = { text: "query", text_pair: "text", truncate: "truncate" };

export const RERANKING: Task = {
  name: "reranking",

  detect: ({ tag, architecture, config }) =>
    architecture.endsWith("ForSequenceClassification") ? givesOneScore(config) : tag === "text-ranking",

  async fromOnnx(source, graph) {
    const model = await readTextModel(source, graph);
    const logits = readLogits(source, model.graph);
    return ensembleOf(source, interfaceOf(model.maxTokens), [
      ...textSteps(model, PAIR, logits.tensor),
      scoringStep(logits, scoreOf(source, model.settings, logits.labels.length), same("score")),
    ]);
  },

  async fromSafetensors(source) {
    if (isDecoder(source.config)) {
      throw invalid(
        `${source.files.label} ranks by generating a word, and Despina's rerankers need a head that gives a score. ` +
          "Serve a conversion of it to sequence classification, or serve it from a Python model.",
      );
    }
    const model = await readTextCheckpoint(source);
    const step = textStep(model, {
      script: "classification.py",
      declarations: [output("score", "FP32")],
      parameters: { activation: scoreOf(source, model.settings, labelsOf(source.config).length) },
      inputs: PAIR,
      outputs: same("score"),
    });
    return ensembleOf(source, interfaceOf(model.maxTokens), [step]);
  },
};

/** The activation, as sentence-transformers chooses it. */
function scoreOf({ files, config }: Source, settings: SentenceSettings, width: number): string {
  if (width !== 1) {
    throw invalid(
      `${files.label} gives ${width} scores for a pair, and a reranker one. Use --task=classification.`,
    );
  }
  const stated =
    settings.activation ??
    fieldsOf(config.sentence_transformers).activation_fn ??
    config.sbert_ce_default_activation_function;
  return /Identity$/.test(String(stated)) ? "none" : activationOf(config, width);
}

function interfaceOf(maxTokens: number): Interface {
  const declarations = [input("query", "STRING"), input("text", "STRING"), output("score", "FP32")];
  return textInterface(maxTokens, { declarations });
}
