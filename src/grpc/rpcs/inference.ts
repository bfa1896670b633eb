import type { IncomingHttpHeaders } from "node:http2";
import { discard, type InferResponse } from "../../contract/inference.ts";
import type { ClientRequest } from "../../service/api.ts";
import { type Payload, Rope } from "../../tensor/payload.ts";
import type { InferRequestMessage } from "../wire/infer-request.ts";

// What ModelInfer and ModelStreamInfer share.

export type Forwarded = ClientRequest["forwarded"];

/** Headers of the protocol itself, which gRPC's libraries keep from applications too. */
const TRANSPORT_HEADER = /^(:|grpc-|te$|content-(type|length)$)/;

export function forwardedHeaders(headers: IncomingHttpHeaders, pattern: RegExp | undefined): Forwarded {
  if (!pattern) return undefined;
  const forwarded: [string, string][] = [];
  for (const name in headers) {
    // `search`, because `test` keeps state in a pattern with the g flag.
    if (!TRANSPORT_HEADER.test(name) && name.search(pattern) >= 0)
      forwarded.push([name, String(headers[name])]);
  }
  return forwarded;
}

export function clientRequest(
  { model, version, id, inputs, outputs, parameters }: InferRequestMessage,
  forwarded: Forwarded,
  streaming: boolean,
  arrivedUs: number,
  traceHeaders: IncomingHttpHeaders,
): ClientRequest {
  return {
    model,
    version,
    id,
    inputs,
    outputs,
    parameters,
    forwarded,
    streaming,
    protocol: "GRPC",
    arrivedUs,
    traceHeaders,
  };
}

/** The lease that an encoded response still needs. Small outputs were copied, so theirs goes back now. */
export function leaseFor(encoded: Payload, response: InferResponse | undefined): Disposable | undefined {
  if (encoded instanceof Rope) return response?.lease;
  discard(response);
  return undefined;
}
