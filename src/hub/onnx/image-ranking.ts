import type { Graph } from "../../backends/onnx/graph.ts";
import type { Step, Wires } from "../ensemble.ts";
import { input, lines, type Parameters } from "../folder.ts";
import { isTimm } from "../image.ts";
import type { Source } from "../source.ts";
import { type Logits, readLogits } from "./scoring.ts";
import { MODEL_OUTPUT, specFile, typescriptConfig } from "./steps.ts";

export function readImageLogits(source: Source, graph: Graph): Logits {
  const { config, files, report } = source;
  const id2label = config.id2label ?? config.label_names;
  if (isTimm(config) && !id2label) {
    report.warn(
      `${files.label} does not name its classes. Run despina pull and edit labels.txt, or use --weights=safetensors.`,
    );
  }
  return readLogits({ ...source, config: { ...config, id2label } }, graph);
}

export function rankingStep(
  { tensor, labels }: Logits,
  parameters: Parameters,
  declarations: readonly string[],
  outputs: Wires,
): Step {
  const folder = {
    "config.pbtxt": typescriptConfig(parameters, [
      input("logits", `${tensor.datatype}`, [-1]),
      ...declarations,
    ]),
    "labels.txt": lines(...labels),
    "1/model.ts": { template: "image-ranking/model.ts" },
    "1/graph.ts": specFile("gives", "LOGITS", tensor),
  };
  return { role: "ranking", folder, inputs: { logits: MODEL_OUTPUT }, outputs };
}
