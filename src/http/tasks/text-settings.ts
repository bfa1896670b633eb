/** The fields that say how a text is cut and which prompt goes before it, as each kind of client writes them. */
import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { stringParameter } from "../../config/parameters.ts";
import type { ModelDescription } from "../../service/api.ts";
import type { Fields } from "../../tensor/json/fields.ts";
import type { Setting } from "./calls.ts";

/** NVIDIA's and Cohere's clients name the end that is dropped. */
const SIDES = new Map(
  Object.entries({ right: "right", end: "right", left: "left", start: "left", none: "none" }),
);

const QUERY = ["query", "search_query", "retrieval.query"];
const DOCUMENT = ["document", "passage", "corpus", "search_document", "retrieval.passage"];

export function truncation(fields: Fields): Setting {
  const direction = fields.string("truncation_direction")?.toLowerCase();
  if (direction !== undefined && direction !== "left" && direction !== "right") {
    throw fields.error("truncation_direction", 'must be "left" or "right"');
  }
  const given = fields.take("truncate") ?? fields.boolean("truncation");
  const field = fields.pathOf(direction === "left" && given !== false ? "truncation_direction" : "truncate");
  const word = given === true ? (direction ?? "right") : given === false ? "none" : (given ?? direction);
  const value = typeof word === "string" ? SIDES.get(word.toLowerCase()) : undefined;
  if (word !== undefined && value === undefined) {
    throw fields.error("truncate", 'must be true, false, "right", "left" or "none"');
  }
  // Clients send either by default, and a model without the input does with a long text what it always does.
  return { input: "truncate", field, value, isUsual: value !== "left" };
}

/** `input_type` is only a hint, since clients send it whatever the model. */
export function namedPrompt(fields: Fields, { config, inputs }: ModelDescription): Setting {
  const type = fields.string("input_type")?.toLowerCase();
  const listed = inputs.has("prompt_name") ? stringParameter(config, OWN_PARAMETERS.promptNames) : undefined;
  const names = listed?.split(",").map((name) => name.trim()) ?? [];
  const wanted = type ? [type, ...([QUERY, DOCUMENT].find((kind) => kind.includes(type)) ?? [])] : [];
  const [hinted] = wanted.flatMap((word) => names.filter((name) => name.toLowerCase() === word));
  return {
    input: "prompt_name",
    field: fields.pathOf("prompt_name"),
    value: fields.string("prompt_name") ?? hinted,
  };
}
