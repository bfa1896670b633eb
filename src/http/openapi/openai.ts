import {
  BOOLEAN,
  type Chapter,
  COUNT,
  type Content,
  each,
  either,
  events,
  INTEGER,
  json,
  list,
  NUMBER,
  nullable,
  object,
  oneOf,
  ref,
  type Schema,
  type Schemas,
  STRING,
} from "./schema.ts";

const TEXTS = either(STRING, list(STRING));
const SAMPLING = {
  ...each(["max_tokens", "max_completion_tokens", "seed", "top_k"], INTEGER),
  ...each(
    ["temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty"],
    NUMBER,
  ),
  stop: TEXTS,
  stream: BOOLEAN,
  stream_options: object({}, { include_usage: BOOLEAN }),
};
const UNHONOURED = "A field that the model cannot honour gets 400.";

function completion(kind: string, text: Schemas): Schema {
  const choice = object({
    index: COUNT,
    ...text,
    logprobs: { type: "null" },
    finish_reason: nullable(oneOf("stop", "length")),
  });
  return object(
    { id: STRING, object: oneOf(kind), created: COUNT, model: STRING, choices: list(choice) },
    { usage: nullable(object(each(["prompt_tokens", "completion_tokens", "total_tokens"], COUNT))) },
  );
}

/** A stream's last event is `[DONE]`, which is not JSON. */
function wholeOrStreamed(whole: string, piece: string): Content {
  return { ...json(ref(whole)), ...events(either(ref(piece), ref("OpenAiError"), oneOf("[DONE]"))) };
}

export const OPENAI: Chapter = {
  tag: "OpenAI",
  about: "OpenAI's routes, for models that declare the tensors which these need.",
  errorSchema: "OpenAiError",
  schemas: {
    OpenAiError: object({
      error: object({ message: STRING, type: STRING, param: nullable(STRING), code: nullable(STRING) }),
    }),
    OpenAiModel: object({ id: STRING, object: oneOf("model"), created: COUNT, owned_by: STRING }),
    Embeddings: object({
      object: oneOf("list"),
      model: STRING,
      data: list(
        object({ object: oneOf("embedding"), index: COUNT, embedding: either(list(NUMBER), STRING) }),
      ),
      usage: object({ prompt_tokens: COUNT, total_tokens: COUNT }),
    }),
    ChatMessage: object({
      role: STRING,
      content: either(STRING, list(object({ type: oneOf("text"), text: STRING }))),
    }),
    Completion: completion("text_completion", { text: STRING }),
    ChatCompletion: completion("chat.completion", {
      message: object({ role: oneOf("assistant"), content: STRING, refusal: { type: "null" } }),
    }),
    ChatCompletionChunk: completion("chat.completion.chunk", {
      delta: object({}, { role: oneOf("assistant"), content: STRING }),
    }),
  },
  routes: {
    "POST /v1/embeddings": {
      id: "createEmbeddings",
      summary: "Embed texts",
      request: json(
        object(
          { model: STRING, input: TEXTS },
          { encoding_format: oneOf("float", "base64"), dimensions: COUNT },
        ),
      ),
      answer: json(ref("Embeddings")),
    },
    "POST /v1/completions": {
      id: "createCompletion",
      summary: "Continue a text",
      details: UNHONOURED,
      request: json(object({ model: STRING, prompt: TEXTS }, { ...SAMPLING, echo: BOOLEAN })),
      answer: wholeOrStreamed("Completion", "Completion"),
    },
    "POST /v1/chat/completions": {
      id: "createChatCompletion",
      summary: "Continue a conversation",
      details: UNHONOURED,
      request: json(object({ model: STRING, messages: list(ref("ChatMessage")) }, SAMPLING)),
      answer: wholeOrStreamed("ChatCompletion", "ChatCompletionChunk"),
    },
    "GET /v1/models": {
      id: "listModels",
      summary: "The models that these routes can serve",
      answer: json(object({ object: oneOf("list"), data: list(ref("OpenAiModel")) })),
    },
    "GET /v1/models[/{repository}]/{name}": {
      id: "retrieveModel",
      summary: "One such model",
      answer: json(ref("OpenAiModel")),
    },
  },
};
