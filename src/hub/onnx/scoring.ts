import type { Graph, GraphTensorSpec } from "../../backends/onnx/graph.ts";
import type { Step, Wires } from "../ensemble.ts";
import { input, lines, output } from "../folder.ts";
import { labelsOf } from "../model-config.ts";
import type { Source } from "../source.ts";
import { MODEL_OUTPUT, noOutput, outputOf, specFile, typescriptConfig, widthOf } from "./steps.ts";

/** The graph's output that has a number for each label. */
export interface Logits {
  readonly tensor: GraphTensorSpec;
  readonly labels: readonly string[];
}

export function readLogits({ files, config }: Source, graph: Graph, rank: number = 2): Logits {
  const only = graph.outputs.length === 1 ? graph.outputs.map(({ name }) => name) : [];
  const tensor = outputOf(graph, rank, ["logits", ...only]);
  if (!tensor) throw noOutput(files, graph, "a score for each label");
  const named = labelsOf(config);
  const length = widthOf(tensor) > 0 ? widthOf(tensor) : named.length;
  return { tensor, labels: Array.from({ length }, (_, index) => named[index] ?? `LABEL_${index}`) };
}

export function scoringStep({ tensor, labels }: Logits, activation: string, outputs: Wires): Step {
  const folder = {
    "config.pbtxt": typescriptConfig({ activation }, [
      input("logits", `${tensor.datatype}`, [-1]),
      output("label", "STRING"),
      output("score", "FP32"),
      output("scores", "FP32", [-1]),
    ]),
    "labels.txt": lines(...labels),
    "1/model.ts": { template: "scoring/model.ts" },
    "1/graph.ts": specFile("gives", "LOGITS", tensor),
  };
  return { role: "scoring", folder, inputs: { logits: MODEL_OUTPUT }, outputs };
}
