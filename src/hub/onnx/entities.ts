import { type Step, same } from "../ensemble.ts";
import { input, lines, output } from "../folder.ts";
import type { Source } from "../source.ts";
import type { Logits } from "./scoring.ts";
import { GRAPH_ROLE, MODEL_OUTPUT, specFile, typescriptConfig } from "./steps.ts";
import type { TextModel } from "./text-model.ts";

/** It calls the graph's model itself, for a text's windows after the first. */
export function entitiesStep(
  { name }: Source,
  { tokenizerFiles }: TextModel,
  { tensor, labels }: Logits,
): Step {
  const folder = {
    "config.pbtxt": typescriptConfig({ network: `${name}-${GRAPH_ROLE}` }, [
      input("logits", `${tensor.datatype}`, [-1, -1]),
      input("document", "STRING"),
      output("entities", "STRING"),
    ]),
    "labels.txt": lines(...labels),
    "1/model.ts": { template: "entities/model.ts" },
    "1/graph.ts": specFile("gives", "LOGITS", tensor),
    "1/tokenizer.json": { hub: tokenizerFiles.get("tokenizer.json") as string },
  };
  const inputs = { logits: MODEL_OUTPUT, ...same("document") };
  return { role: "entities", folder, inputs, outputs: same("entities") };
}
