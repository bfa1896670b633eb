import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { integerParameter } from "../../config/parameters.ts";
import type { Served } from "../openai/served-model.ts";
import { MAX_ROWS } from "./calls.ts";
import {
  CLASSIFIES,
  CLASSIFIES_IMAGES,
  type Convention,
  EMBEDS,
  EMBEDS_IMAGES,
  FINDS_ENTITIES,
  RERANKS,
  TRANSCRIBES,
} from "./conventions.ts";

/** Text Embeddings Inference has the first three. */
export const MODEL_TYPES: ReadonlyMap<Convention, string> = new Map([
  [EMBEDS, "embedding"],
  [RERANKS, "reranker"],
  [CLASSIFIES, "classifier"],
  [FINDS_ENTITIES, "token_classifier"],
  [EMBEDS_IMAGES, "image_embedding"],
  [CLASSIFIES_IMAGES, "image_classifier"],
  [TRANSCRIBES, "transcription"],
]);

/** Those fields of Text Embeddings Inference that a model's configuration can answer. */
export function infoOf({ model, convention }: Served, version: string): object {
  const labels = convention === RERANKS ? ["LABEL_0"] : model.labels.get("scores");
  const details = labels && {
    id2label: { ...labels },
    label2id: Object.fromEntries(labels.map((label, id) => [label, id])),
  };
  return {
    model_id: model.name,
    served_model_name: model.name,
    model_type: { [MODEL_TYPES.get(convention) as string]: details ?? {} },
    max_input_length: integerParameter(model.config, OWN_PARAMETERS.maxTokens),
    max_client_batch_size: MAX_ROWS,
    auto_truncate: true,
    version,
  };
}
