import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { ensembleOf, type Interface, same } from "../ensemble.ts";
import { input, OPTIONAL, output, type Parameters } from "../folder.ts";
import { givesOneScore, isDecoder, tokenWidthOf } from "../model-config.ts";
import { poolingStep } from "../onnx/pooling.ts";
import { readTextModel, textSteps } from "../onnx/text-model.ts";
import { embeddingWidthOf, guessPooling, MODULES_FILE, type SentenceSettings } from "../sentence-settings.ts";
import type { Source } from "../source.ts";
import { hasCheckpoint } from "../transformers/checkpoint.ts";
import { readTextCheckpoint, textStep } from "../transformers/text-step.ts";
import type { Task } from "./task.ts";
import { textInterface } from "./text.ts";

const TEXTS = same("text", "prompt_name", "truncate");
const TAGS = ["feature-extraction", "sentence-similarity"];
/** Earlier releases import what a local folder's modules.json names, without asking. */
const SENTENCE_TRANSFORMERS = "sentence-transformers>=6.3,<7";

export const EMBEDDING: Required<Task> = {
  name: "embedding",

  detect({ paths, tag, architecture, config }) {
    // Rerankers such as BAAI/bge-reranker-large have these tags too. An ONNX export by itself may lack the head.
    if (TAGS.includes(tag))
      return paths.includes(MODULES_FILE) || !givesOneScore(config) || !hasCheckpoint({ paths });
    if (paths.includes(MODULES_FILE)) return tag !== "text-ranking" && !/Classification/.test(architecture);
    const takesText = !paths.includes("preprocessor_config.json") || paths.includes("tokenizer.json");
    return tag === "" && takesText && !/For[A-Z]|LMHead|MTModel/.test(architecture);
  },

  async fromOnnx(source, graph) {
    const original = source.files.paths.includes(MODULES_FILE) ? undefined : await source.findOriginal();
    const model = await readTextModel(source, graph, original);
    const { step, reads, width } = poolingStep(source, model, original);
    return ensembleOf(source, interfaceOf(width, model), [...textSteps(model, TEXTS, reads), step]);
  },

  async fromSafetensors(source) {
    const model = await readTextCheckpoint(source);
    const step = textStep(model, {
      script: "embedding.py",
      requirements: [SENTENCE_TRANSFORMERS],
      parameters: poolingOf(source),
      declarations: [output("embedding", "FP32", [-1])],
      inputs: TEXTS,
      outputs: same("embedding"),
    });
    const width = embeddingWidthOf(model.settings, tokenWidthOf(source.config));
    return ensembleOf(source, interfaceOf(width, model), [step]);
  },
};

/** A model of sentence-transformers pools by its own files. */
function poolingOf({ files, config, report }: Source): Parameters {
  if (files.paths.includes(MODULES_FILE)) return {};
  return { pooling: guessPooling(files, isDecoder(config), report), normalize: true };
}

function interfaceOf(
  width: number,
  { maxTokens, settings }: { maxTokens: number; settings: SentenceSettings },
): Interface {
  const inputs = [input("text", "STRING"), input("prompt_name", "STRING", [1], OPTIONAL)];
  const names = [...settings.prompts.keys()].join(",");
  return textInterface(maxTokens, {
    declarations: [...inputs, output("embedding", "FP32", [width])],
    parameters: names ? { [OWN_PARAMETERS.promptNames]: names } : {},
  });
}
