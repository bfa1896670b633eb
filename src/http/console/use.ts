import { exampleOf } from "../../config/own-parameters.ts";
import type { ModelDescription } from "../../service/api.ts";
import { Fields } from "../../tensor/json/fields.ts";
import { EMBEDDERS } from "../openai/embeddings.ts";
import { GENERATES } from "../openai/prompt-inputs.ts";
import {
  CLASSIFIES,
  CLASSIFIES_IMAGES,
  type Convention,
  EMBEDS_IMAGES,
  FINDS_ENTITIES,
  follows,
  RERANKS,
  TRANSCRIBES,
} from "../tasks/conventions.ts";
import { conventionsForFile, conventionsForJson } from "../tasks/root.ts";
import { type ModelUse, TASKS, type Task } from "./documents.ts";

/** Asks what the routes themselves ask, so that the page offers no form that its route would refuse. */
export function modelUse(model: ModelDescription, versions: readonly number[]): ModelUse {
  const { chatTemplate, config, labels } = model;
  const first = (conventions: readonly Convention[]) => conventions.find((each) => follows(model, each));
  // The route /models/NAME does the first task that the model can.
  const ofFile = first(conventionsForFile());
  const ofText = first(conventionsForJson(new Fields(new Map(), ""), true));
  const embedder = first(EMBEDDERS);
  const serves: Record<Task, boolean> = {
    chat: follows(model, GENERATES) && chatTemplate !== undefined && !("fault" in chatTemplate),
    complete: follows(model, GENERATES),
    rerank: follows(model, RERANKS),
    embed: embedder !== undefined && embedder !== EMBEDS_IMAGES,
    classify: follows(model, CLASSIFIES),
    findEntities: ofText === FINDS_ENTITIES,
    classifyImage: ofFile === CLASSIFIES_IMAGES,
    embedImage: ofFile === EMBEDS_IMAGES,
    transcribe: follows(model, TRANSCRIBES),
  };
  return {
    tasks: TASKS.filter((task) => serves[task]),
    labels: [...labels],
    example: [...exampleOf(config)],
    versions,
  };
}
