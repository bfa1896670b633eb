import type { CallControl } from "../../contract/inference.ts";
import type { ClientRequest, Receiver, Service } from "../../service/api.ts";
import type { PathParams } from "../routes/route.ts";
import type { Exchange } from "../transport/exchange.ts";
import type { ParsedBody } from "./infer-request.ts";

export interface SubmitParts {
  readonly service: Service;
  /** Headers whose names match reach the model as parameters. */
  readonly forwardPattern: RegExp | undefined;
}

/**
 * Holds the exchange, and with it the inputs' share of the budget, even if the client leaves. The receiver
 * lets go of it at the final response.
 */
export function submit(
  { service, forwardPattern }: SubmitParts,
  exchange: Exchange,
  { name, version }: Pick<PathParams, "name" | "version">,
  { id, inputs, outputs, parameters }: ParsedBody,
  streaming: boolean,
  receiver: Receiver,
): CallControl {
  const request: ClientRequest = {
    model: name,
    version,
    id,
    inputs,
    outputs,
    parameters,
    forwarded: forwardPattern && matchingHeaders(exchange.request.rawHeaders, forwardPattern),
    streaming,
    protocol: "HTTP",
    arrivedUs: exchange.arrivedUs,
    traceHeaders: exchange.request.headers,
  };
  exchange.hold();
  try {
    return service.infer(request, receiver);
  } catch (refusal) {
    exchange.letGo();
    throw refusal;
  }
}

/** Names keep the case in which they were sent. */
function matchingHeaders(raw: readonly string[], pattern: RegExp): [string, string][] {
  const matching: [string, string][] = [];
  for (let at = 0; at < raw.length; at += 2) {
    const name = raw[at] as string;
    // Node reads a header as Latin-1, but text that is not ASCII is UTF-8 in practice.
    if (name.search(pattern) >= 0) matching.push([name, Buffer.from(raw[at + 1] ?? "", "latin1").toString()]);
  }
  return matching;
}
