import { quote, StatusError } from "../../base/status.ts";
import type { Service } from "../../service/api.ts";
import { onceLoaded } from "../../service/once-loaded.ts";
import type { SubmitParts } from "../inference/submit.ts";
import { operation, type Route, type RouteHandler } from "../routes/route.ts";
import { ChatRenderer } from "./chat.ts";
import { chat, complete } from "./completions.ts";
import { EMBEDS, embed } from "./embeddings.ts";
import { openAiError } from "./errors.ts";
import { GENERATES } from "./prompt-inputs.ts";
import { modelNameOf, ServedModel } from "./served-model.ts";

/** OpenAI's routes, in the groups that Triton's own front end for them has. */
export function openAiRoutes(parts: SubmitParts): Route[] {
  const { service } = parts;
  const created = Math.floor(Date.now() / 1000);
  const card = (id: string): object => ({
    id,
    object: "model",
    created,
    owned_by: service.serverMetadata().name,
  });
  const list = operation(() => ({
    object: "list",
    data: service
      .servingNames()
      .filter((name) => isListed(service, name))
      .map(card),
  }));
  const retrieve = operation(({ name }) =>
    onceLoaded(service, modelNameOf(name), () => card(servable(service, name).name)),
  );

  const renderer = new ChatRenderer();

  return [
    post("/v1/embeddings", (exchange, _, body) => exchange.run(embed(parts, exchange, body))),
    post("/v1/chat/completions", (exchange, _, body) => exchange.run(chat(parts, exchange, body, renderer))),
    post("/v1/completions", (exchange, _, body) => exchange.run(complete(parts, exchange, body))),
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

function servable(service: Service, id: string): ServedModel {
  const model = new ServedModel(service, id);
  const [embeds, generates] = [model.breach(EMBEDS), model.breach(GENERATES)];
  if (embeds === undefined || generates === undefined) return model;
  throw new StatusError(
    "NOT_FOUND",
    `these routes cannot serve model ${quote(model.name)}. To embed, ${embeds}. To complete text, ${generates}.`,
  );
}

/** Not one whose name is in several namespaces, either. */
function isListed(service: Service, name: string): boolean {
  try {
    servable(service, name);
    return true;
  } catch (error) {
    if (error instanceof StatusError) return false;
    throw error;
  }
}
