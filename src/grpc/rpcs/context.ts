import type { FrontendParts } from "../../service/api.ts";
import type { GrpcOptions } from "../options.ts";
import type { Exchange, Handler } from "../transport/exchange.ts";

export interface RpcContext extends FrontendParts {
  readonly options: GrpcOptions;
}

export type HandlerFactory = (exchange: Exchange, context: RpcContext) => Handler;
