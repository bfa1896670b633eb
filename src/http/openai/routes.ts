import { quote, StatusError } from "../../base/status.ts";
import type { ModelDescription, Service } from "../../service/api.ts";
import type { InferenceRoutes } from "../inference/handlers.ts";
import { operation, type Route, type RouteHandler } from "../routes/route.ts";
import { ChatRenderer } from "./chat.ts";
import { chat, complete } from "./completions.ts";
import { EMBEDS, embed } from "./embeddings.ts";
import { openAiError } from "./errors.ts";
import { GENERATES } from "./prompt-inputs.ts";
import { breachOf, modelNameOf } from "./served-model.ts";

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

  const renderer = new ChatRenderer();

  return [
    post("/v1/embeddings", (exchange, _, body) => exchange.run(embed(inference, exchange, body))),
    post("/v1/chat/completions", (exchange, _, body) =>
      exchange.run(chat(inference, exchange, body, renderer)),
    ),
    post("/v1/completions", (exchange, _, body) => exchange.run(complete(inference, exchange, body))),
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
