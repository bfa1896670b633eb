import { invalid } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import type { Service } from "../../service/api.ts";
import { Fields } from "../../tensor/json/fields.ts";
import type { Payload } from "../../tensor/payload.ts";
import { openAiError } from "../openai/errors.ts";
import type { Served, ServedModels } from "../openai/served-model.ts";
import type { PathParams, Route, RouteHandler } from "../routes/route.ts";
import { bodyKind } from "../transport/body-kind.ts";
import type { ErrorFormat, Exchange } from "../transport/exchange.ts";
import { predict } from "./classify.ts";
import { CLASSIFIES, type Convention, EMBEDS, RERANKS, TOKENIZES } from "./conventions.ts";
import { compare, embed } from "./embed.ts";
import { infoOf, MODEL_TYPES } from "./info.ts";
import { rerankDocuments, rerankTexts } from "./rerank.ts";
import { conventionsForFile, conventionsForJson, start } from "./root.ts";
import { tokenize } from "./tokenize.ts";

/** Gives each model a base URL of its own, for clients that were made for a server of one model. */
const MODEL = "[/models/{name}]";

type Start = (served: Served, fields: Fields, models: ServedModels) => void;

/** The shape of Text Embeddings Inference's. */
const teiError: ErrorFormat = (error, status) =>
  JSON.stringify({
    error,
    error_type: status === 503 || status === 429 ? "Overloaded" : status >= 500 ? "Backend" : "Validation",
  });

/** The routes of Cohere's and Jina's rerankers, and those of Text Embeddings Inference. */
export function taskRoutes(service: Service, models: ServedModels): Route[] {
  const rerank: Start = (served, fields) =>
    fields.has("documents") ? rerankDocuments(served, fields, models) : rerankTexts(served, fields);

  function json(conventions: readonly Convention[], begin: Start): RouteHandler {
    function* handle(exchange: Exchange, params: PathParams, body: Payload): Steps<void> {
      const fields = yield* fieldsOf(body);
      models.with(exchange, idOf(params, fields), conventions, (served) => begin(served, fields, models));
    }
    return (exchange, params, body) => exchange.run(handle(exchange, params, body));
  }

  function* anyTask(exchange: Exchange, params: PathParams, body: Payload): Steps<void> {
    const kind = bodyKind(exchange, body);
    if (kind === "form") {
      throw invalid(
        "this route takes JSON, or one file as the body (curl --data-binary @FILE). A form goes to /v2/models/NAME/generate.",
      );
    }
    const file = kind === "file" ? body : undefined;
    const fields = file ? new Fields(new Map(), "") : yield* fieldsOf(body);
    const id = idOf(params, fields);
    const conventions = file
      ? conventionsForFile(exchange.headers["content-type"])
      : conventionsForJson(fields, id !== undefined);
    models.with(exchange, id, conventions, (served) =>
      served.convention === RERANKS ? rerank(served, fields, models) : start(served, fields, file),
    );
  }
  const root: RouteHandler = (exchange, params, body) => exchange.run(anyTask(exchange, params, body));

  const info: RouteHandler = (exchange, { name }) =>
    models.with(exchange, name || undefined, [...MODEL_TYPES.keys()], (served) =>
      exchange.sendJson(JSON.stringify(infoOf(served, service.serverMetadata().version))),
    );

  const health: RouteHandler = (exchange, { name }) => {
    const error = `the ${name ? "model" : "server"} is not ready`;
    (name ? service.isModelReady(name, "") : service.isReady()).then(
      (isReady) =>
        isReady
          ? exchange.send(200)
          : exchange.sendJson(JSON.stringify({ error, error_type: "Unhealthy" }), 503),
      (thrown) => exchange.fail(thrown),
    );
  };

  return [
    post("/v1/rerank", json([RERANKS], rerankDocuments), openAiError),
    post("/v2/rerank", json([RERANKS], rerankDocuments), openAiError),
    post(`${MODEL}/rerank`, json([RERANKS], rerank)),
    post(
      `${MODEL}/embed`,
      json([EMBEDS], (served, fields) => embed(served, fields)),
    ),
    post(`${MODEL}/similarity`, json([EMBEDS], compare)),
    post(`${MODEL}/predict`, json([CLASSIFIES], predict)),
    post(`${MODEL}/tokenize`, json([TOKENIZES], tokenize)),
    post("/", root),
    post("/models/{name}", root),
    {
      method: "GET",
      path: `${MODEL}/info`,
      group: "metadata",
      keepsToList: true,
      handle: info,
      errorFormat: teiError,
    },
    { method: "GET", path: `${MODEL}/health`, group: "health", handle: health, errorFormat: teiError },
  ];
}

function post(path: string, handle: RouteHandler, errorFormat = teiError): Route {
  return { method: "POST", path, group: "inference", keepsToList: true, handle, errorFormat };
}

/** Hugging Face's clients put a task's options at the top for some tasks, and in `parameters` for others. */
function* fieldsOf(body: Payload): Steps<Fields> {
  const fields = yield* Fields.of(body);
  fields.hoist("parameters");
  return fields;
}

/** The path wins: a client that is given a base URL may still send a name of its own. */
function idOf({ name }: PathParams, fields: Fields): string | undefined {
  const field = fields.string("model");
  return name || field || undefined;
}
