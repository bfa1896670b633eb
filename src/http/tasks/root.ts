/** Hugging Face's clients post every task to the server's own address, so the body and the model tell which is meant. */
import type { Fields } from "../../tensor/json/fields.ts";
import type { Payload } from "../../tensor/payload.ts";
import type { Served } from "../openai/served-model.ts";
import { classifyImages, classifyTexts, findEntities } from "./classify.ts";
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
import { compare, embed } from "./embed.ts";
import { recognize } from "./speech.ts";
import { mayBeFile } from "./vectors.ts";

/** `file` is the body, if that is not JSON. */
type Start = (served: Served, fields: Fields, file?: Payload) => void;

const STARTS = new Map<Convention, Start>([
  [EMBEDS, (served, fields) => (isPairing(fields) ? compare : embed)(served, fields)],
  [CLASSIFIES, classifyTexts],
  [FINDS_ENTITIES, findEntities],
  [CLASSIFIES_IMAGES, classifyImages],
  [EMBEDS_IMAGES, embed],
  [TRANSCRIBES, recognize],
]);

const OF_TEXT = [EMBEDS, CLASSIFIES, FINDS_ENTITIES];
const OF_IMAGES = [CLASSIFIES_IMAGES, EMBEDS_IMAGES];

export function start(served: Served, fields: Fields, file?: Payload): void {
  (STARTS.get(served.convention) as Start)(served, fields, file);
}

export function conventionsForFile(type = ""): Convention[] {
  if (/^image\//i.test(type)) return OF_IMAGES;
  return /^(audio|video)\//i.test(type) ? [TRANSCRIBES] : [...OF_IMAGES, TRANSCRIBES];
}

export function conventionsForJson(fields: Fields, isNamed: boolean): Convention[] {
  if (fields.has("query")) return [RERANKS];
  if (isPairing(fields)) return [EMBEDS];
  const first = [fields.copyOf("inputs")].flat()[0];
  return isNamed || mayBeFile(first) ? [...OF_TEXT, ...OF_IMAGES, TRANSCRIBES] : OF_TEXT;
}

function isPairing(fields: Fields): boolean {
  return Object.hasOwn(Object(fields.copyOf("inputs")), "source_sentence");
}
