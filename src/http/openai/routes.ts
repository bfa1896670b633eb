import { allowedOf } from "../../access/key-use.ts";
import { quote, StatusError } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import type { ModelDescription, Service } from "../../service/api.ts";
import { Fields } from "../../tensor/json/fields.ts";
import type { Payload } from "../../tensor/payload.ts";
import { loadModel, unloadModel } from "../routes/operations.ts";
import { operation, probe, type Route, type RouteHandler } from "../routes/route.ts";
import { breachOf, EMBEDS, follows, RERANKS, TRANSCRIBES } from "../tasks/conventions.ts";
import type { Exchange } from "../transport/exchange.ts";
import { chat } from "./chat.ts";
import { complete } from "./completions.ts";
import { EMBEDDERS, embed } from "./embeddings.ts";
import { openAiError } from "./errors.ts";
import { type Served, TextGenerator } from "./generator.ts";
import { checkLora } from "./model-ids.ts";
import { GENERATES } from "./prompt-inputs.ts";
import { RecentItemStore } from "./responses/recent-items.ts";
import { respond } from "./responses/route.ts";
import type { ServedModels } from "./served-model.ts";
import { transcribe } from "./transcriptions.ts";

/** OpenAI's routes, in the groups that Triton's own front end for them has. */
export function openAiRoutes(service: Service, models: ServedModels): Route[] {
  const { ids } = models;
  const created = Math.floor(Date.now() / 1000);
  const card = (id: string): object => ({
    id,
    object: "model",
    created,
    owned_by: service.serverMetadata().name,
  });
  const list = operation((_params, _request, key) => ({
    object: "list",
    data: allowedOf(key, service.servingModels())
      .filter((model) => !whyNotServed(model))
      .flatMap((model) => ids.allOf(model))
      .map(card),
  }));
  const retrieve = operation(async ({ name }, _, key) => {
    const named = ids.read(name, key);
    key?.permit(named.name);
    const model = await service.describe(named.name, "");
    checkLora(model, named.lora);
    const why = whyNotServed(model);
    if (why)
      throw new StatusError("NOT_FOUND", `these routes cannot serve model ${quote(model.name)}. ${why}`);
    return card(ids.write(named));
  });
  const load = operation(async (params, request, key) => {
    await loadModel(service, params, request, key);
    return card(params.name);
  });
  const unload = operation(async (params, request, key) => {
    await unloadModel(service, params, request, key);
    return { status: "success", model: params.name };
  });

  const generator = new TextGenerator();
  const recent = new RecentItemStore();
  const generating = (start: (served: Served, fields: Fields) => void): RouteHandler => {
    function* handle(exchange: Exchange, body: Payload): Steps<void> {
      const fields = yield* Fields.of(body);
      const id = fields.string("model") ?? fields.missing("model");
      models.with(exchange, id, [GENERATES], (served) => start(served, fields));
    }
    return (exchange, _, body) => exchange.run(handle(exchange, body));
  };

  return [
    post("/v1/embeddings", (exchange, _, body) => exchange.run(embed(models, exchange, body))),
    post(
      "/v1/chat/completions",
      generating((served, fields) => chat(generator, served, fields)),
    ),
    post(
      "/v1/completions",
      generating((served, fields) => complete(generator, served, fields)),
    ),
    post(
      "/v1/responses",
      generating((served, fields) =>
        respond(generator, recent.of(served.exchange.call.keyName), served, fields),
      ),
    ),
    post("/v1/audio/transcriptions", (exchange, _, body) =>
      exchange.run(transcribe(models, exchange, body, "transcribe")),
    ),
    post("/v1/audio/translations", (exchange, _, body) =>
      exchange.run(transcribe(models, exchange, body, "translate")),
    ),
    get("/v1/models", list),
    get("/v1/models[/{repository}]/{name}", retrieve),
    post("/v1/models/{name}/load", load, "model-repository"),
    post("/v1/models/{name}/unload", unload, "model-repository"),
    { method: "GET", path: "/health/ready", group: "health", handle: probe(() => service.isReady()) },
  ];
}

function post(path: string, handle: RouteHandler, group: Route["group"] = "inference"): Route {
  return {
    method: "POST",
    path,
    group,
    keepsToList: group === "inference",
    handle,
    errorFormat: openAiError,
  };
}

function get(path: string, handle: RouteHandler): Route {
  return {
    method: "GET",
    path,
    group: "model-repository",
    needs: "inference",
    keepsToList: true,
    handle,
    errorFormat: openAiError,
  };
}

function whyNotServed(model: ModelDescription): string | undefined {
  if ([...EMBEDDERS, GENERATES, RERANKS, TRANSCRIBES].some((each) => follows(model, each))) return undefined;
  return `To embed, ${breachOf(model, EMBEDS)}. To complete text, ${breachOf(model, GENERATES)}.`;
}
