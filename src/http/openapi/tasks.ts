import {
  ANY_OBJECT,
  BOOLEAN,
  type Chapter,
  COUNT,
  each,
  either,
  FILE,
  json,
  list,
  map,
  NUMBER,
  nullable,
  object,
  oneOf,
  ref,
  STRING,
} from "./schema.ts";

const MODEL = "[/models/{name}]";
const TEXTS = either(STRING, list(STRING));
const TEXT_OPTIONS = { model: STRING, truncate: either(BOOLEAN, STRING), truncation_direction: STRING };
const LABELS = list(object({ label: STRING, score: NUMBER }));
const VECTORS = list(either(list(NUMBER), STRING));
const RANKS = list(object({ index: COUNT, score: NUMBER }, { text: STRING }));
const DOCUMENT = { ...object({ text: STRING }), additionalProperties: true };
const BY_DOCUMENTS = {
  summary: "Rank documents for a query",
  request: json(ref("RerankRequest")),
  answer: json(ref("Reranked")),
};
const ANY_TASK = {
  summary: "Run the model's task, as InferenceClient asks for it",
  request: { ...json(ANY_OBJECT), "application/octet-stream": FILE },
  answer: json(either({ type: "array" }, ANY_OBJECT)),
};

export const RERANK: Chapter = {
  tag: "Rerank",
  about: "As the clients of Cohere and Jina call it.",
  errorSchema: "OpenAiError",
  schemas: {
    RerankRequest: object(
      { query: STRING, documents: list(either(STRING, DOCUMENT)) },
      { ...TEXT_OPTIONS, top_n: COUNT, return_documents: BOOLEAN, max_tokens_per_doc: COUNT },
    ),
    Reranked: object({
      ...each(["id", "model"], STRING),
      results: list(object({ index: COUNT, relevance_score: NUMBER }, { document: DOCUMENT })),
      usage: object({ total_tokens: COUNT }),
      meta: object({ tokens: object({ input_tokens: COUNT }) }),
    }),
  },
  routes: {
    "POST /v1/rerank": { id: "rerankV1", ...BY_DOCUMENTS },
    "POST /v2/rerank": { id: "rerankV2", ...BY_DOCUMENTS },
  },
};

export const HUGGING_FACE: Chapter = {
  tag: "Hugging Face",
  about:
    "The routes of Text Embeddings Inference and of InferenceClient. Without a name, the only model that fits answers.",
  errorSchema: "TeiError",
  schemas: {
    TeiError: object({
      error: STRING,
      error_type: oneOf("Validation", "Backend", "Overloaded", "Unhealthy"),
    }),
  },
  routes: {
    [`POST ${MODEL}/rerank`]: {
      id: "rerank",
      summary: "Rank texts or documents for a query",
      request: json(
        either(
          object(
            { query: STRING, texts: list(STRING) },
            { ...TEXT_OPTIONS, ...each(["raw_scores", "return_text"], BOOLEAN) },
          ),
          ref("RerankRequest"),
        ),
      ),
      answer: json(either(RANKS, ref("Reranked"))),
    },
    [`POST ${MODEL}/embed`]: {
      id: "embed",
      summary: "Embed texts",
      request: json(
        object(
          { inputs: TEXTS },
          { ...TEXT_OPTIONS, prompt_name: STRING, normalize: BOOLEAN, dimensions: COUNT },
        ),
      ),
      answer: json(VECTORS),
    },
    [`POST ${MODEL}/similarity`]: {
      id: "similarity",
      summary: "The cosine of each sentence with a source",
      request: json(
        object(
          { inputs: object({ source_sentence: STRING, sentences: list(STRING) }) },
          { model: STRING, parameters: ANY_OBJECT },
        ),
      ),
      answer: json(list(NUMBER)),
    },
    [`POST ${MODEL}/predict`]: {
      id: "predict",
      summary: "Classify a text, a pair, or a list of either",
      request: json(
        object({ inputs: either(TEXTS, list(list(STRING))) }, { ...TEXT_OPTIONS, raw_scores: BOOLEAN }),
      ),
      answer: json(either(LABELS, list(LABELS))),
    },
    [`POST ${MODEL}/tokenize`]: {
      id: "tokenize",
      summary: "The tokens of texts",
      request: json(
        object({ inputs: TEXTS }, { model: STRING, prompt_name: STRING, add_special_tokens: BOOLEAN }),
      ),
      answer: json(
        list(
          list(
            object({
              id: COUNT,
              text: STRING,
              special: BOOLEAN,
              ...each(["start", "stop"], nullable(COUNT)),
            }),
          ),
        ),
      ),
    },
    "POST /": { id: "runTask", ...ANY_TASK },
    "POST /models/{name}": { id: "runTaskByName", ...ANY_TASK },
    [`GET ${MODEL}/info`]: {
      id: "info",
      summary: "A model's kind and limits",
      answer: json(
        object(
          {
            ...each(["model_id", "served_model_name", "version"], STRING),
            model_type: map(ANY_OBJECT),
            max_client_batch_size: COUNT,
            auto_truncate: BOOLEAN,
          },
          { max_input_length: COUNT },
        ),
      ),
    },
    [`GET ${MODEL}/health`]: {
      id: "health",
      summary: "Whether the server or a model is ready",
      details: "If it is not, the answer is 503.",
    },
  },
};
