import type { Access } from "../access/access.ts";
import { KeyUse } from "../access/key-use.ts";
import type { Arrival } from "../access/sites.ts";
import { invalid, quote } from "../base/status.ts";
import { type Cors, isPreflight } from "./cors.ts";
import { openAiError } from "./openai/errors.ts";
import type { PathParams, Route } from "./routes/route.ts";
import { readBody } from "./transport/body.ts";
import type { Exchange } from "./transport/exchange.ts";

const CHALLENGE = ["WWW-Authenticate", "Bearer"];
const PROXY_ORIGIN = "(?:https?://[^/]*)?";
const OPENAI_PATH = new RegExp(`^${PROXY_ORIGIN}/v1(?:$|[/?])`);

interface CompiledRoute {
  readonly route: Route;
  readonly pattern: RegExp;
}

export interface RouterOptions {
  readonly address: string;
  readonly maxInputBytes: number;
}

/** Given a `url`, it routes the request as if that were its own. */
export type Router = (exchange: Exchange, url?: string) => void;

/** Finds the route, and checks the client's right to it before any of the body is kept. */
export function createRouter(
  routes: readonly Route[],
  access: Access,
  cors: Cors,
  { address, maxInputBytes }: RouterOptions,
): Router {
  const compiled: readonly CompiledRoute[] = routes.map((route) => ({
    route,
    pattern: patternOf(route.path),
  }));

  return (exchange, url = exchange.request.url ?? "") => {
    const { request } = exchange;
    const { method, headers } = request;
    const arrival = (): Arrival => ({ listenAddress: address, localAddress: request.socket.localAddress });
    for (const { route, pattern } of compiled) {
      const match = route.method === method && pattern.exec(url);
      if (!match) continue;
      if (exchange.record) exchange.record.route = route.path;
      if (route.errorFormat) exchange.errorFormat = route.errorFormat;
      exchange.errorStatus = route.errorStatus;
      const key = access.keyOf(headers);
      const account = access.accountOf(key);
      if (account) exchange.call.identify(new KeyUse(account, exchange.record));
      if (exchange.record) exchange.record.keyName = key?.name;
      const refusal = access.refusal(route, headers, arrival, key);
      if (refusal?.code === "UNAUTHENTICATED") return exchange.refuse(401, refusal.message, CHALLENGE);
      if (refusal) return exchange.refuse(403, refusal.message);
      const params = paramsOf(match);
      if (exchange.record && route.path.includes("/models")) exchange.record.model = params.name;
      exchange.call.timing.isInference = route.group === "inference";
      exchange.call.timing.asksFor(params.name);
      exchange.call.key?.permitRoute(route, route.path.includes("/models/{name}") ? params.name : "");
      return readBody(exchange, maxInputBytes, (body) => route.handle(exchange, params, body));
    }
    if (OPENAI_PATH.test(url)) exchange.errorFormat = openAiError;
    const others = compiled.filter(({ pattern }) => pattern.test(url)).map(({ route }) => route);
    if (others.length === 0) return exchange.refuse(404, "Not Found");
    if (isPreflight(request)) return cors.answerPreflight(exchange, others);
    // With the console off there is no page here, though Hugging Face's clients post to this path.
    if (others.every((route) => route.path === "/" && route.method === "POST"))
      return exchange.refuse(404, "Not Found");
    const methods = new Set(others.map((route) => route.method));
    exchange.refuse(405, "Method Not Allowed", ["Allow", [...methods].join(", ")]);
  };
}

/** Also matches with a query after the path, and with the origin that a proxy puts before it. */
function patternOf(path: string): RegExp {
  const source = path
    .replaceAll(".", "\\.")
    .replace(/\[(.*?)\]/g, "(?:$1)?")
    .replace("{version}", "(?<version>\\d+)")
    .replace(/\{(\w+)\}/g, "(?<$1>[^/?]+)");
  return new RegExp(`^${PROXY_ORIGIN}${source}(?:$|\\?)`);
}

function paramsOf({ groups = {} }: RegExpExecArray): PathParams {
  return {
    name: decoded(groups.name),
    version: groups.version ?? "",
    repository: decoded(groups.repository),
    id: decoded(groups.id),
  };
}

function decoded(segment = ""): string {
  try {
    return segment.includes("%") ? decodeURIComponent(segment) : segment;
  } catch {
    throw invalid(`${quote(segment)} in the path is not percent-encoded UTF-8. Write a percent sign as %25.`);
  }
}
