/** Cohere's and Jina's request has `documents`. That of Text Embeddings Inference has `texts`. */
import { randomUUID } from "node:crypto";
import { quote } from "../../base/status.ts";
import { Pace, type Steps } from "../../base/steps.ts";
import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { integerParameter } from "../../config/parameters.ts";
import { FieldError, type Fields, plain } from "../../tensor/json/fields.ts";
import type { JsonValue } from "../../tensor/json/reader.ts";
import type { Served, ServedModels } from "../openai/served-model.ts";
import { activationOf } from "./activation.ts";
import { sendList } from "./answer.ts";
import { callForRows, MAX_COUNT, MAX_ROWS, type Setting } from "./calls.ts";
import { TOKENIZES } from "./conventions.ts";
import { type Rows, shortest, TOKEN_COUNT } from "./rows.ts";
import { truncation } from "./text-settings.ts";
import { tokensIn } from "./tokenize.ts";

const OUTPUTS = ["score", TOKEN_COUNT];
/** About how much longer a text is as a list of tokens. */
const TOKEN_JSON_GROWTH = 16;
/** The nearest that an FP32 comes to 0 and to 1. */
const LEAST_CHANCE = 2 ** -149;
const GREATEST_CHANCE = 1 - 2 ** -24;

interface Document {
  readonly text: string;
}

export function rerankDocuments(served: Served, fields: Fields, models: ServedModels): void {
  const { exchange, model } = served;
  const settings = settingsOf(fields);
  const documents = fields.list("documents", documentOf) ?? fields.missing("documents");
  if (documents.length > MAX_ROWS) {
    throw fields.error("documents", `has ${documents.length} items, but may have ${MAX_ROWS}`);
  }
  const best = Number(
    fields.integer("top_n", 1n, MAX_COUNT) ?? fields.integer("top_k", 1n, MAX_COUNT) ?? MAX_COUNT,
  );
  const echoes = fields.boolean("return_documents") ?? false;
  const maxTokens = fields.integer("max_tokens_per_doc", 1n, MAX_COUNT);
  fields.string("user");
  fields.finish({
    rank_fields: ['["text"]'],
    max_chunks_per_doc: ["1"],
    raw_scores: ["false"],
    priority: ["0"],
  });

  function answer(rows: Rows): Steps<void> {
    const ranks = ranked(rows).slice(0, best);
    const tokens = rows.tokens ?? 0;
    const before = `{"id":"${randomUUID()}","model":${JSON.stringify(model.name)},"results":`;
    const after = `,"usage":{"total_tokens":${tokens}},"meta":{"tokens":{"input_tokens":${tokens}}}}`;
    const resultAt = (at: number): object => {
      const { index, score } = ranks[at] as Rank;
      return { index, relevance_score: score, document: echoes ? documents[index] : undefined };
    };
    return sendList(exchange, ranks.length, resultAt, [before, after]);
  }
  const score = (items: readonly string[]): void =>
    callForRows(served, { items, settings, outputs: OUTPUTS }, answer);
  const texts = documents.map(({ text }) => text);
  if (maxTokens === undefined) score(texts);
  else cut(served, models, texts, Number(maxTokens), score);
}

export function rerankTexts(served: Served, fields: Fields): void {
  const settings = settingsOf(fields);
  const items = fields.strings("texts", MAX_ROWS) ?? fields.missing("texts");
  const converted = conversionOf(served, fields.boolean("raw_scores") ?? false);
  const echoes = fields.boolean("return_text") ?? false;
  const best = Number(fields.integer("top_n", 1n, MAX_COUNT) ?? MAX_COUNT);
  fields.finish();
  callForRows(served, { items, settings, outputs: OUTPUTS }, (rows) => {
    const ranks = ranked(rows).slice(0, best);
    return sendList(served.exchange, ranks.length, (at) => {
      const { index, score } = ranks[at] as Rank;
      return { index, score: shortest(converted(score)), text: echoes ? items[index] : undefined };
    });
  });
}

function settingsOf(fields: Fields): Setting[] {
  const value = fields.string("query") ?? fields.missing("query");
  return [{ input: "query", field: "query", value }, truncation(fields)];
}

/** An object's other fields are the client's own, and go back to it. */
function documentOf(item: JsonValue, path: string): Document {
  if (typeof item === "string") return { text: item };
  if (item instanceof Map && typeof item.get("text") === "string") return plain(item) as Document;
  throw new FieldError(path, "must be a string, or an object with the string 'text'");
}

interface Rank {
  readonly index: number;
  readonly score: number;
}

/** The best first. Equals keep their order. */
function ranked(rows: Rows): Rank[] {
  return rows
    .map((index) => ({ index, score: rows.number("score", index) }))
    .sort((a, b) => b.score - a.score);
}

/** Clients of this form expect a sigmoid unless they ask for the logit, whichever the model prefers. */
function conversionOf(served: Served, wantsLogit: boolean): (score: number) => number {
  const activation = activationOf(served);
  if (activation === "none") return wantsLogit ? (logit) => logit : (logit) => 1 / (1 + Math.exp(-logit));
  if (!wantsLogit) return (score) => score;
  if (activation === "sigmoid") {
    return (score) => {
      const chance = Math.min(Math.max(score, LEAST_CHANCE), GREATEST_CHANCE);
      return Math.log(chance / (1 - chance));
    };
  }
  throw new FieldError(
    "raw_scores",
    `is true, but model ${quote(served.model.name)} does not say what its scores are. ` +
      `Leave it out, or set the model's parameter 'activation' to "none" or "sigmoid".`,
  );
}

/** Cuts each text after so many tokens, as the model's own tokenizer counts them. */
function cut(
  served: Served,
  models: ServedModels,
  texts: readonly string[],
  maxTokens: number,
  use: (texts: readonly string[]) => void,
): void {
  const { config, name } = served.model;
  const modelCutsFirst = maxTokens >= (integerParameter(config, OWN_PARAMETERS.maxTokens) ?? Infinity);
  // A token stands for a byte or more, except for one that marks the start of the first word.
  if (modelCutsFirst || texts.every((text) => Buffer.byteLength(text) < maxTokens)) {
    use(texts);
    return;
  }
  const tokenizer = models.also(served, TOKENIZES);
  if (!tokenizer) {
    throw new FieldError(
      "max_tokens_per_doc",
      `may cut a document, but neither model ${quote(name)} nor a step of it has the output 'tokens'. Leave it out.`,
    );
  }
  callForRows(tokenizer, { items: texts, outputs: [TOKENIZES.output] }, function* (rows) {
    const pace = new Pace();
    const shortened: string[] = [];
    for (const [row, text] of texts.entries()) {
      const own = tokensIn(rows, row).filter(({ start }) => start !== null);
      // Tokens that share a character have the same offsets, so the last one kept may reach into the next.
      const end =
        own.length > maxTokens
          ? Math.min(own[maxTokens - 1]?.stop ?? 0, own[maxTokens]?.start ?? 0)
          : undefined;
      shortened.push(end === undefined ? text : Buffer.from(text).toString("utf8", 0, end));
      if (pace.due(text.length * TOKEN_JSON_GROWTH)) yield;
    }
    use(shortened);
  });
  // Not sooner: a server that is stopping refuses the first calls.
  served.exchange.call.expectMoreCalls();
}
