import { type CallControl, NO_PARAMETERS } from "../../contract/inference.ts";
import type { ClientRequest, Receiver, Service } from "../../service/api.ts";
import { type InferenceOptions, matchingHeaders } from "../inference/handlers.ts";
import type { Exchange } from "../transport/exchange.ts";

export interface RouteParts extends Pick<InferenceOptions, "forwardPattern"> {
  readonly service: Service;
}

export type Submission = Pick<ClientRequest, "model" | "id" | "inputs" | "outputs">;

/** Holds the exchange, and with it the inputs' share of the budget, until the final response. */
export function submit(
  { service, forwardPattern }: RouteParts,
  exchange: Exchange,
  submission: Submission,
  receive: Receiver["receive"],
): CallControl {
  const request: ClientRequest = {
    ...submission,
    version: "",
    parameters: NO_PARAMETERS,
    forwarded: forwardPattern && matchingHeaders(exchange.request.rawHeaders, forwardPattern),
    streaming: true,
    protocol: "HTTP",
    arrivedUs: exchange.arrivedUs,
    traceHeaders: exchange.request.headers,
  };
  exchange.hold();
  try {
    return service.infer(request, {
      receive(model, response, final) {
        receive(model, response, final);
        if (final) exchange.letGo();
      },
    });
  } catch (refusal) {
    exchange.letGo();
    throw refusal;
  }
}
