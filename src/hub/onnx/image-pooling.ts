import type { Graph } from "../../backends/onnx/graph.ts";
import { same } from "../ensemble.ts";
import { input, output } from "../folder.ts";
import type { Source } from "../source.ts";
import type { Pooling } from "./pooling.ts";
import { anyDims, dimsOf, MODEL_OUTPUT, noOutput, outputOf, specFile, typescriptConfig } from "./steps.ts";

const POOLED = ["image_embeds", "pooler_output"];
/** Their first token stands for the whole picture. */
const CLASS_TOKEN = /^(vit|deit|dinov\d|clip)/;
/** Their pooled vector is just that token, or that mean. */
const PLAIN_POOLER = /^(dinov\d|swin|resnet|regnet)/;

export function imagePoolingStep({ files, config, report }: Source, graph: Graph): Pooling {
  const names = graph.outputs.map(({ name }) => name);
  const only = names.length === 1 && names[0] !== "logits" ? names : [];
  const states = ["last_hidden_state", ...only];
  const pooled = outputOf(graph, 2, [...POOLED, ...only]) ?? outputOf(graph, 4, POOLED);
  const reads = pooled ?? outputOf(graph, 3, states) ?? outputOf(graph, 4, states);
  if (!reads) throw noOutput(files, graph, "a picture's vector");
  const hasTokens = reads.shape?.length === 3;
  const type = String(config.model_type);
  const pooling = hasTokens && CLASS_TOKEN.test(type) ? "cls" : "mean";
  if (!pooled && !PLAIN_POOLER.test(type)) {
    report.warn(
      `the ONNX file of ${files.label} gives no pooled vector, so this takes the ` +
        `${pooling === "cls" ? "first token" : "mean"} of its last states. ` +
        "To change that, run despina pull and edit the parameters of the last step.",
    );
  }
  const folder = {
    "config.pbtxt": typescriptConfig({ pooling, normalize: false }, [
      input("states", `${reads.datatype}`, anyDims(reads)),
      output("embedding", "FP32", [-1]),
    ]),
    "1/model.ts": { template: "image-pooling/model.ts" },
    "1/graph.ts": specFile("gives", "STATES", reads),
  };
  const step = { role: "pooling", folder, inputs: { states: MODEL_OUTPUT }, outputs: same("embedding") };
  return { step, reads, width: dimsOf(reads)[hasTokens ? 1 : 0] ?? -1 };
}
