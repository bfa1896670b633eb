import {
  BOOLEAN,
  type Chapter,
  COUNT,
  type Content,
  each,
  either,
  events,
  FILE,
  form,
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

const OBJECT: Schema = { type: "object" };
const TEXTS = either(STRING, list(STRING));
const SAMPLING = {
  ...each(["max_tokens", "max_completion_tokens", "seed", "top_k"], INTEGER),
  ...each(
    ["temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty"],
    NUMBER,
  ),
  stop: TEXTS,
  n: COUNT,
  logit_bias: OBJECT,
  ignore_eos: BOOLEAN,
  stream: BOOLEAN,
  stream_options: object({}, { include_usage: BOOLEAN }),
};
const SPEECH = {
  request: form(
    object(
      { file: FILE },
      {
        ...each(["model", "language", "prompt"], STRING),
        temperature: NUMBER,
        response_format: oneOf("json", "text", "srt", "vtt", "verbose_json"),
      },
    ),
  ),
  answer: {
    ...json(
      object(
        { text: STRING },
        {
          task: STRING,
          language: STRING,
          duration: NUMBER,
          segments: list(object({ id: COUNT, start: NUMBER, end: NUMBER, text: STRING })),
        },
      ),
    ),
    ...each(["text/plain", "text/vtt"], STRING),
  },
};
const TOOLS = {
  tools: list(OBJECT),
  tool_choice: either(oneOf("auto", "none", "required"), OBJECT),
  parallel_tool_calls: BOOLEAN,
  top_logprobs: COUNT,
  chat_template_kwargs: OBJECT,
};
const BESIDE_TEXT = { reasoning_content: STRING, tool_calls: list(OBJECT) };
const AS_REPOSITORY = "It does what the route of that name under `/v2/repository` does.";
const UNHONOURED =
  "A format, a forced tool or log probabilities that the model cannot give get 400. A sampling setting that it has no input for is logged once.";

function completion(kind: string, text: Schemas): Schema {
  const choice = object({
    index: COUNT,
    ...text,
    logprobs: nullable(OBJECT),
    finish_reason: nullable(oneOf("stop", "length", "tool_calls")),
  });
  return object(
    { id: STRING, object: oneOf(kind), created: COUNT, model: STRING, choices: list(choice) },
    {
      usage: nullable(
        object(
          each(["prompt_tokens", "completion_tokens", "total_tokens"], COUNT),
          each(["prompt_tokens_details", "completion_tokens_details"], OBJECT),
        ),
      ),
    },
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
    ChatMessage: object(
      { role: STRING },
      {
        content: nullable(either(STRING, list(object({ type: oneOf("text"), text: STRING })))),
        name: STRING,
        tool_call_id: STRING,
        ...BESIDE_TEXT,
      },
    ),
    Response: {
      ...object({
        id: STRING,
        object: oneOf("response"),
        created_at: COUNT,
        status: STRING,
        model: STRING,
        output: list(OBJECT),
        usage: nullable(OBJECT),
      }),
      additionalProperties: true,
    },
    Completion: completion("text_completion", { text: STRING }),
    ChatCompletion: completion("chat.completion", {
      message: object(
        { role: oneOf("assistant"), content: nullable(STRING), refusal: { type: "null" } },
        BESIDE_TEXT,
      ),
    }),
    ChatCompletionChunk: completion("chat.completion.chunk", {
      delta: object({}, { role: oneOf("assistant"), content: STRING, ...BESIDE_TEXT }),
    }),
  },
  routes: {
    "POST /v1/embeddings": {
      id: "createEmbeddings",
      summary: "Embed texts or pictures",
      request: json(
        object(
          { input: TEXTS },
          {
            ...each(["model", "input_type", "prompt_name"], STRING),
            truncate: either(BOOLEAN, STRING),
            encoding_format: oneOf("float", "base64"),
            dimensions: COUNT,
          },
        ),
      ),
      answer: json(ref("Embeddings")),
    },
    "POST /v1/completions": {
      id: "createCompletion",
      summary: "Continue a text",
      details: UNHONOURED,
      request: json(
        object({ model: STRING, prompt: TEXTS }, { ...SAMPLING, echo: BOOLEAN, logprobs: COUNT }),
      ),
      answer: wholeOrStreamed("Completion", "Completion"),
    },
    "POST /v1/chat/completions": {
      id: "createChatCompletion",
      summary: "Continue a conversation",
      details: UNHONOURED,
      request: json(
        object(
          { model: STRING, messages: list(ref("ChatMessage")) },
          { ...SAMPLING, ...TOOLS, response_format: OBJECT, logprobs: BOOLEAN, reasoning_effort: STRING },
        ),
      ),
      answer: wholeOrStreamed("ChatCompletion", "ChatCompletionChunk"),
    },
    "POST /v1/responses": {
      id: "createResponse",
      summary: "Continue a conversation that the request holds whole",
      details: UNHONOURED,
      request: json(
        object(
          { model: STRING, input: either(STRING, list(OBJECT)) },
          {
            ...SAMPLING,
            ...TOOLS,
            instructions: STRING,
            max_output_tokens: COUNT,
            text: OBJECT,
            reasoning: OBJECT,
            include: list(STRING),
            store: BOOLEAN,
          },
        ),
      ),
      answer: { ...json(ref("Response")), ...events(OBJECT) },
    },
    "POST /v1/audio/transcriptions": { id: "createTranscription", summary: "Write down speech", ...SPEECH },
    "POST /v1/audio/translations": {
      id: "createTranslation",
      summary: "Write down speech in English",
      ...SPEECH,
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
    "POST /v1/models/{name}/load": {
      id: "loadOpenAiModel",
      summary: "Load or reload a model",
      details: AS_REPOSITORY,
      answer: json(ref("OpenAiModel")),
    },
    "POST /v1/models/{name}/unload": {
      id: "unloadOpenAiModel",
      summary: "Unload a model",
      details: AS_REPOSITORY,
      answer: json(object({ status: oneOf("success"), model: STRING })),
    },
    "GET /health/ready": {
      id: "openAiReady",
      summary: "Whether the server is ready",
      details: "If it is not, the answer is 400 with no body.",
    },
  },
};
