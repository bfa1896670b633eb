import { quote } from "../../base/status.ts";
import type { ModelDescription } from "../../service/api.ts";
import type { Datatype } from "../../tensor/datatype.ts";
import { fitShape } from "../inference/shapes.ts";

/** What a model must declare for a route to serve it. */
export interface Convention {
  /** Completes "the model cannot". */
  readonly purpose: string;
  /** Takes one string. */
  readonly input: string;
  /** So does this, if there is one. */
  readonly secondInput?: string;
  readonly output: string;
  readonly outputType: Datatype;
  /** An ensemble follows it if one of its steps does, and that step is called. */
  readonly byStep?: boolean;
  /** Whether the route always has a value for this other input. */
  fills?(input: string): boolean;
}

function convention(purpose: string, input: string, output: string, outputType: Datatype): Convention {
  return { purpose, input, output, outputType };
}

export const EMBEDS: Convention = convention("embed", "text", "embedding", "FP32");
export const EMBEDS_IMAGES: Convention = convention("embed", "image", "embedding", "FP32");
export const RERANKS: Convention = { ...convention("rerank", "text", "score", "FP32"), secondInput: "query" };
export const CLASSIFIES: Convention = convention("classify text", "text", "scores", "FP32");
export const FINDS_ENTITIES: Convention = convention("find entities", "text", "entities", "BYTES");
export const CLASSIFIES_IMAGES: Convention = convention("classify images", "image", "top_labels", "BYTES");
export const TRANSCRIBES: Convention = convention("transcribe", "audio", "text", "BYTES");
export const TOKENIZES: Convention = { ...convention("tokenize", "text", "tokens", "BYTES"), byStep: true };

export function follows(model: ModelDescription, convention: Convention): boolean {
  return breachOf(model, convention) === undefined;
}

/** Why the model does not follow the convention, if it does not. */
export function breachOf(
  { inputs, outputs, config }: ModelDescription,
  { input, secondInput, output, outputType, fills }: Convention,
): string | undefined {
  const needed = secondInput === undefined ? [input] : [input, secondInput];
  for (const name of needed) {
    const spec = inputs.get(name);
    if (spec?.datatype !== "BYTES" || !fitShape(spec.shape, 1)) {
      return `it needs an input ${quote(name)} of TYPE_STRING with dims [1]`;
    }
  }
  if (outputs.get(output)?.datatype !== outputType) {
    return `it needs an output ${quote(output)} of TYPE_${outputType.replace("BYTES", "STRING")}`;
  }
  const other = [...inputs.values()].find(
    ({ name, optional }) => !needed.includes(name) && !optional && !fills?.(name),
  );
  if (other) return `its input ${quote(other.name)} would get no value, so it must be optional`;
  return config.schedulingChoice.case === "sequenceBatching" ? "it takes only sequences" : undefined;
}
