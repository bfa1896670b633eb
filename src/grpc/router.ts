import { quote } from "../base/status.ts";
import type { Headers } from "../http2/header-list.ts";
import type { RpcContext } from "./rpcs/context.ts";
import { RPCS } from "./rpcs/table.ts";
import { NotGrpc, RpcError } from "./status.ts";
import { chooseCompression } from "./transport/compression.ts";
import type { Exchange, ExchangeSetup } from "./transport/exchange.ts";

/** For requests that hold only names and settings. */
export const MAX_SMALL_MESSAGE_BYTES = 256 * 1024;

/** The result finds the RPC that a call's headers ask for, or throws the reason to refuse it. */
export function createRouter(context: RpcContext): (headers: Headers) => ExchangeSetup {
  const { access, budget, log, options } = context;
  const routes = new Map(
    RPCS.map(({ path, group, takesBulk, handler }) => {
      const maxMessageBytes = Math.min(
        options.maxMessageBytes,
        takesBulk ? Infinity : MAX_SMALL_MESSAGE_BYTES,
      );
      const setup: ExchangeSetup = {
        budget,
        slowRequests: context.service.slowRequests,
        log,
        maxMessageBytes,
        compression: undefined,
        handlerFor: (exchange: Exchange) => handler(exchange, context),
      };
      return [path, { group, setup }];
    }),
  );

  return (headers) => {
    if (!headers["content-type"]?.startsWith("application/grpc")) throw new NotGrpc(415);
    if (headers[":method"] !== "POST") throw new NotGrpc(405);
    const path = headers[":path"] ?? "";
    const route = routes.get(path);
    if (!route) throw new RpcError("UNSUPPORTED", `there is no method ${quote(path)}.`);
    const refusal = access.refusal(route, headers);
    if (refusal?.code === "RESTRICTED")
      throw new RpcError("UNAVAILABLE", `This protocol is restricted, expecting header '${refusal.header}'`);
    if (refusal) throw new RpcError(refusal.code, refusal.message);
    const keyName = access.keyNameOf(headers);
    const setup = keyName === undefined ? route.setup : { ...route.setup, keyName };
    if (route.group !== "inference") return setup;
    const compression = chooseCompression(options.responseCompression, headers["grpc-accept-encoding"]);
    return compression ? { ...setup, compression } : setup;
  };
}
