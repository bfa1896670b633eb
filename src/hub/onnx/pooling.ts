import type { GraphTensorSpec } from "../../backends/onnx/graph.ts";
import { invalid, quote } from "../../base/status.ts";
import { type Step, same } from "../ensemble.ts";
import { input, output, type Parameters } from "../folder.ts";
import type { Source } from "../source.ts";
import { anyDims, MODEL_OUTPUT, noOutput, outputOf, specFile, typescriptConfig, widthOf } from "./steps.ts";
import type { TextModel } from "./text-model.ts";
import { OTHER_WEIGHTS } from "./weights.ts";

export interface Pooling {
  readonly step: Step;
  /** The graph's output that it takes. */
  readonly reads: GraphTensorSpec;
  /** The elements of an embedding. -1 if no file says. */
  readonly width: number;
}

export function poolingStep({ files, config, report }: Source, { graph, settings }: TextModel): Pooling {
  const normalize = settings.stages.at(-1)?.kind === "Normalize";
  const pooled = outputOf(graph, 2, ["sentence_embedding"]);
  if (pooled) return poolingOf(pooled, widthOf(pooled), { normalize });
  const lacking =
    settings.unsupported ??
    settings.stages.find(({ kind }) => kind === "Dense")?.kind ??
    (settings.skipsPrompt && settings.prompt && "Pooling without the prompt");
  if (lacking) {
    throw invalid(`${files.label} has a stage ${quote(lacking)} that its ONNX file lacks. ${OTHER_WEIGHTS}`);
  }
  const others = graph.outputs.map(({ name }) => name).filter((name) => !name.includes("logits"));
  const states = outputOf(graph, 3, ["last_hidden_state", "token_embeddings", ...others]);
  if (!states) throw noOutput(files, graph, "a vector for each token");
  const isStated = settings.pooling.length > 0;
  if (!isStated) {
    report.warn(
      `${files.label} does not say how to pool its tokens, so this takes their mean, normalised. ` +
        "To change that, run despina pull and edit the parameters of the last step.",
    );
  }
  const pooling = isStated ? settings.pooling : ["mean"];
  const hidden = widthOf(states) > 0 ? widthOf(states) : Number(config.hidden_size);
  return poolingOf(states, Number.isInteger(hidden) && hidden > 0 ? hidden * pooling.length : -1, {
    pooling: pooling.join(","),
    normalize: normalize || !isStated,
  });
}

function poolingOf(reads: GraphTensorSpec, width: number, parameters: Parameters): Pooling {
  const folder = {
    "config.pbtxt": typescriptConfig(parameters, [
      input("states", `${reads.datatype}`, anyDims(reads)),
      input("token_count", "INT32"),
      output("embedding", "FP32", [-1]),
    ]),
    "1/model.ts": { template: "pooling/model.ts" },
    "1/graph.ts": specFile("gives", "STATES", reads),
  };
  const inputs = { states: MODEL_OUTPUT, token_count: "token_count" };
  return { step: { role: "pooling", folder, inputs, outputs: same("embedding") }, reads, width };
}
