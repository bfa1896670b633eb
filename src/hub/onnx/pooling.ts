import type { GraphTensorSpec } from "../../backends/onnx/graph.ts";
import { invalid, quote } from "../../base/status.ts";
import { type Step, same } from "../ensemble.ts";
import type { HubFiles } from "../files.ts";
import { type Folder, input, OPTIONAL, output, type Parameters } from "../folder.ts";
import { tokenWidthOf } from "../model-config.ts";
import { embeddingWidthOf, guessPooling, type SentenceSettings } from "../sentence-settings.ts";
import type { Source } from "../source.ts";
import { stagesOf } from "./dense.ts";
import {
  anyDims,
  MODEL_OUTPUT,
  noOutput,
  outputOf,
  specFile,
  templates,
  typescriptConfig,
  widthOf,
} from "./steps.ts";
import type { TextModel } from "./text-model.ts";
import { OTHER_WEIGHTS } from "./weights.ts";

export interface Pooling {
  readonly step: Step;
  /** The graph's output that it takes. */
  readonly reads: GraphTensorSpec;
  /** The elements of an embedding. -1 if no file says. */
  readonly width: number;
}

/** `original` has the files of sentence-transformers, if this model lacks them. */
export function poolingStep(
  { files, config, report }: Source,
  { graph, settings, caches }: TextModel,
  original?: HubFiles,
): Pooling {
  const normalize = settings.stages.at(-1)?.kind === "Normalize";
  const pooled = outputOf(graph, 2, ["sentence_embedding"]);
  // A graph cannot know where a prompt ends.
  if (pooled && !settings.skipsPrompt) {
    const width = Math.min(widthOf(pooled), settings.truncateDim ?? Infinity);
    return { step: stepOf(pooled, settings, { normalize }), reads: pooled, width };
  }
  if (settings.unsupported) {
    throw invalid(
      `${files.label} has a stage ${quote(settings.unsupported)} that its ONNX file lacks. ${OTHER_WEIGHTS}`,
    );
  }
  const others = graph.outputs.map(({ name }) => name).filter((name) => !name.includes("logits"));
  const states = outputOf(graph, 3, ["last_hidden_state", "token_embeddings", ...others]);
  if (!states) throw noOutput(files, graph, "a vector for each token");
  const isStated = settings.pooling.length > 0;
  const stages = stagesOf(
    normalize ? settings.stages.slice(0, -1) : settings.stages,
    files,
    original ?? files,
  );
  const parameters = {
    pooling: isStated ? settings.pooling.join(",") : guessPooling(files, caches.length > 0, report),
    ...(stages.names.length > 0 && { stages: stages.names.join(",") }),
    normalize: normalize || !isStated,
  };
  const tokenWidth = widthOf(states) > 0 ? widthOf(states) : tokenWidthOf(config);
  const width = embeddingWidthOf({ ...settings, tokenWidth: tokenWidth ?? settings.tokenWidth }, tokenWidth);
  return { step: stepOf(states, settings, parameters, stages.files), reads: states, width };
}

function stepOf(
  reads: GraphTensorSpec,
  { truncateDim, skipsPrompt }: SentenceSettings,
  parameters: Parameters,
  weights: Folder = {},
): Step {
  const folder = {
    "config.pbtxt": typescriptConfig({ ...parameters, ...(truncateDim && { truncate_dim: truncateDim }) }, [
      input("states", `${reads.datatype}`, anyDims(reads)),
      input("token_count", "INT32"),
      input("prompt_length", "INT32", [1], OPTIONAL),
      output("embedding", "FP32", [-1]),
    ]),
    ...templates("pooling", ["model", "dense", "safetensors"]),
    "1/graph.ts": specFile("gives", "STATES", reads),
    ...weights,
  };
  const inputs = { states: MODEL_OUTPUT, ...same("token_count"), ...(skipsPrompt && same("prompt_length")) };
  return { role: "pooling", folder, inputs, outputs: same("embedding") };
}
