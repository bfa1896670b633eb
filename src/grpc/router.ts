import type { Access, Rule } from "../access/access.ts";
import type { Account } from "../access/account.ts";
import { KeyUse } from "../access/key-use.ts";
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
    RPCS.map(({ path, takesBulk, handler, ...rule }) => {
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
      return [path, { ...rule, setup }];
    }),
  );

  return (headers) => {
    if (!headers["content-type"]?.startsWith("application/grpc")) throw new NotGrpc(415);
    if (headers[":method"] !== "POST") throw new NotGrpc(405);
    const path = headers[":path"] ?? "";
    const route = routes.get(path);
    if (!route) throw new RpcError("UNSUPPORTED", `there is no method ${quote(path)}.`);
    const account = admit(access, route, headers);
    if (account && !route.namesModel) new KeyUse(account, undefined).permitRoute(route, "");
    const setup =
      access.revision === 0
        ? route.setup
        : { ...route.setup, account: follow(access, route, headers, account) };
    if (route.group !== "inference") return setup;
    const compression = chooseCompression(options.responseCompression, headers["grpc-accept-encoding"]);
    return compression ? { ...setup, compression } : setup;
  };
}

function admit(access: Access, rule: Rule, headers: Headers): Account | undefined {
  const key = access.keyOf(headers);
  const refusal = access.refusal(rule, headers, undefined, key);
  if (refusal?.code === "RESTRICTED")
    throw new RpcError("UNAVAILABLE", `This protocol is restricted, expecting header '${refusal.header}'`);
  if (refusal) throw new RpcError(refusal.code, refusal.message);
  return access.accountOf(key);
}

/** A stream may outlive its key, so the decision is made again after each change to the keys. */
function follow(
  access: Access,
  rule: Rule,
  headers: Headers,
  first: Account | undefined,
): () => Account | undefined {
  let { revision } = access;
  let account = first;
  return () => {
    if (revision !== access.revision) [account, revision] = [admit(access, rule, headers), access.revision];
    return account;
  };
}
