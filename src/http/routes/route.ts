import type { Rule } from "../../access/access.ts";
import type { KeyUse } from "../../access/key-use.ts";
import type { Steps } from "../../base/steps.ts";
import { type JsonObject, JsonReader } from "../../tensor/json/reader.ts";
import { utf8Of } from "../../tensor/json/text.ts";
import type { Payload } from "../../tensor/payload.ts";
import type { ErrorFormat, ErrorStatus, Exchange } from "../transport/exchange.ts";

/** The variable parts of a path, decoded. One that is absent is "". */
export interface PathParams {
  /** Of a model or a region. */
  readonly name: string;
  readonly version: string;
  readonly repository: string;
  /** Of a request. */
  readonly id?: string;
}

/** Answers the exchange, now or later. Whatever it throws becomes the answer. */
export type RouteHandler = (exchange: Exchange, params: PathParams, body: Payload) => void;

export interface Route extends Rule {
  readonly method: "GET" | "POST" | "DELETE";
  /** `{field}` is a field of Place, and `[...]` may be left out. */
  readonly path: string;
  readonly handle: RouteHandler;
  /** In place of Triton's. */
  readonly errorFormat?: ErrorFormat;
  readonly errorStatus?: ErrorStatus;
}

/**
 * For an operation on a small JSON object, which may be left out. Its result is the answer: nothing,
 * text that is JSON already, or a value to write as JSON.
 */
export function operation(
  operate: (params: PathParams, request: JsonObject, key: KeyUse | undefined) => unknown,
): RouteHandler {
  function* answer(exchange: Exchange, params: PathParams, body: Payload): Steps<void> {
    const reader = new JsonReader(yield* utf8Of(body));
    const request: JsonObject = reader.atEnd() ? new Map() : reader.object("the request");
    reader.finish();
    const result = operate(params, request, exchange.call.key);
    const held = exchange.call.hold();
    Promise.resolve(result)
      .then((value) => {
        if (value === undefined) exchange.send(200);
        else exchange.sendJson(typeof value === "string" ? value : JSON.stringify(value));
      })
      .catch((thrown) => exchange.fail(thrown))
      .finally(() => held[Symbol.dispose]());
  }
  return (exchange, params, body) => exchange.run(answer(exchange, params, body));
}

/** For a question that is answered by a status alone. */
export function probe(ask: () => boolean | Promise<boolean>): RouteHandler {
  return (exchange) => {
    Promise.resolve(ask()).then(
      (yes) => exchange.send(yes ? 200 : 400),
      (thrown) => exchange.fail(thrown),
    );
  };
}
