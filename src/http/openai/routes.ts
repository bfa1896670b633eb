import { quote, StatusError } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import type { ModelDescription, Service } from "../../service/api.ts";
import { Fields } from "../../tensor/json/fields.ts";
import type { Payload } from "../../tensor/payload.ts";
import type { InferenceRoutes } from "../inference/handlers.ts";
import { operation, type Route, type RouteHandler } from "../routes/route.ts";
import type { Exchange } from "../transport/exchange.ts";
import { chat } from "./chat.ts";
import { complete } from "./completions.ts";
import { EMBEDS, embed } from "./embeddings.ts";
import { openAiError } from "./errors.ts";
import { type Served, TextGenerator } from "./generator.ts";
import { GENERATES } from "./prompt-inputs.ts";
import { RecentItems } from "./responses/recent-items.ts";
import { respond } from "./responses/route.ts";
import { breachOf, modelNameOf, withServedModel } from "./served-model.ts";

/** OpenAI's routes, in the groups that Triton's own front end for them has. */
export function openAiRoutes(service: Service, inference: InferenceRoutes): Route[] {
  const created = Math.floor(Date.now() / 1000);
  const card = ({ name }: ModelDescription): object => ({
    id: name,
    object: "model",
    created,
    owned_by: service.serverMetadata().name,
  });
  const list = operation(() => ({
    object: "list",
    data: service
      .servingModels()
      .filter((model) => !whyNotServed(model))
      .map(card),
  }));
  const retrieve = operation(async ({ name }) => {
    const model = await service.describe(modelNameOf(name), "");
    const why = whyNotServed(model);
    if (why)
      throw new StatusError("NOT_FOUND", `these routes cannot serve model ${quote(model.name)}. ${why}`);
    return card(model);
  });

  const generator = new TextGenerator();
  const recent = new RecentItems();
  const generating = (start: (served: Served, fields: Fields) => void): RouteHandler => {
    function* handle(exchange: Exchange, body: Payload): Steps<void> {
      const fields = yield* Fields.of(body);
      withServedModel(inference, exchange, fields, GENERATES, (model, submit) =>
        start({ exchange, model, submit }, fields),
      );
    }
    return (exchange, _, body) => exchange.run(handle(exchange, body));
  };

  return [
    post("/v1/embeddings", (exchange, _, body) => exchange.run(embed(inference, exchange, body))),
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
      generating((served, fields) => respond(generator, recent, served, fields)),
    ),
    get("/v1/models", list),
    get("/v1/models[/{repository}]/{name}", retrieve),
  ];
}

function post(path: string, handle: RouteHandler): Route {
  return { method: "POST", path, group: "inference", handle, errorFormat: openAiError };
}

function get(path: string, handle: RouteHandler): Route {
  return {
    method: "GET",
    path,
    group: "model-repository",
    needs: "inference",
    handle,
    errorFormat: openAiError,
  };
}

function whyNotServed(model: ModelDescription): string | undefined {
  const [embeds, generates] = [breachOf(model, EMBEDS), breachOf(model, GENERATES)];
  return embeds && generates && `To embed, ${embeds}. To complete text, ${generates}.`;
}
