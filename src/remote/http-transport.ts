import type { IncomingHttpHeaders } from "node:http";
import { type Dispatcher, Pool } from "undici";
import type { ClientOptions } from "../api/control.ts";
import { type Code, messageOf, StatusError, shorten } from "../base/status.ts";
import { errorResponse } from "../contract/inference.ts";
import { HEADER_FRAMING, JSON_LENGTH_HEADER } from "../http/inference/framing.ts";
import { HTTP_STATUS } from "../http/transport/status.ts";
import type { Address } from "./address.ts";
import { authorization, OverLimit, retryAfterMsOf, Unreachable } from "./channel.ts";
import { decodeBody, encodeBody } from "./http-messages.ts";
import type { VersionedResponse } from "./messages.ts";
import { MAX_ANSWER_BYTES, type RemoteCall, type Transport } from "./transport.ts";

interface Reply {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer;
}

export class HttpTransport implements Transport {
  readonly protocol = "HTTP";
  readonly #address: Address;
  readonly #headers: Readonly<Record<string, string>>;
  readonly #pool: Pool;

  constructor(address: Address, { apiKey, headers, tls }: ClientOptions) {
    this.#address = address;
    this.#headers = { ...headers, ...authorization(apiKey) };
    const pem = Object.entries(tls ?? {}).map(([name, text]) => [name, text && Buffer.from(text)]);
    this.#pool = new Pool(`${tls ? "https" : "http"}://${address.authority}`, {
      connect: Object.fromEntries(pem),
      maxResponseSize: MAX_ANSWER_BYTES,
      // Each call has a deadline of its own.
      headersTimeout: 0,
      bodyTimeout: 0,
    });
  }

  async probe(abort: AbortSignal): Promise<void> {
    const { status } = await this.#send({ method: "GET", path: "/v2/health/live" }, {}, abort);
    // A server may keep even its health from strangers.
    if (![200, 401, 403].includes(status)) throw new Error(`/v2/health/live has the status ${status}`);
  }

  async infer(
    call: RemoteCall,
    respond: (response: VersionedResponse) => void,
    abort: AbortSignal,
  ): Promise<void> {
    const version = call.version === -1 ? "" : `/versions/${call.version}`;
    const path = `/v2/models/${encodeURIComponent(call.model)}${version}/infer`;
    const { body, jsonBytes } = encodeBody(call);
    const headers = { "content-type": "application/octet-stream", [JSON_LENGTH_HEADER]: String(jsonBytes) };
    respond(responseOf(await this.#send({ method: "POST", path, body }, headers, abort)));
  }

  close(): Promise<void> {
    return this.#pool.destroy();
  }

  async #send(
    request: Dispatcher.RequestOptions,
    headers: Record<string, string>,
    abort: AbortSignal,
  ): Promise<Reply> {
    const { authority, pathPrefix } = this.#address;
    try {
      const reply = await this.#pool.request({
        ...request,
        path: pathPrefix + request.path,
        headers: { ...this.#headers, ...headers },
        signal: abort,
      });
      return {
        status: reply.statusCode,
        headers: reply.headers,
        body: Buffer.from(await reply.body.arrayBuffer()),
      };
    } catch (cause) {
      abort.throwIfAborted();
      const why = messageOf(cause).trim() || (cause as { code?: string }).code;
      throw new Unreachable("UNAVAILABLE", `no answer from ${authority}: ${why}.`, { cause });
    }
  }
}

function responseOf({ status, headers, body }: Reply): VersionedResponse {
  const failure = (error: StatusError): VersionedResponse => ({ ...errorResponse(error), version: "" });
  if (status !== 200) {
    const error = errorOfStatus(status, body);
    if (status !== 413 && status !== 429) return failure(error);
    const retryAfterMs = status === 429 ? (retryAfterMsOf(headers["retry-after"]) ?? 0) : undefined;
    return failure(new OverLimit(error.code, error.message, retryAfterMs));
  }
  try {
    return decodeBody(body, HEADER_FRAMING.jsonBytes(headers, body.length) ?? body.length);
  } catch (fault) {
    return failure(new StatusError("INTERNAL", `the server's answer cannot be read: ${messageOf(fault)}`));
  }
}

export function errorOfStatus(status: number, body: Buffer): StatusError {
  const message = errorIn(body) ?? `HTTP status ${status}: ${shorten(String(body.subarray(0, 1024)))}`;
  return new StatusError(codeOf(status), message);
}

function codeOf(status: number): Code {
  if (status === HTTP_STATUS.INVALID_ARG) return "INVALID_ARG";
  if (status === 502 || status === 504) return "UNAVAILABLE"; // A gateway's, which has not reached the server.
  return (Object.keys(HTTP_STATUS) as Code[]).find((code) => HTTP_STATUS[code] === status) ?? "UNKNOWN";
}

function errorIn(body: Buffer): string | undefined {
  try {
    const { error } = JSON.parse(String(body));
    return typeof error === "string" ? error : undefined;
  } catch {
    return undefined;
  }
}
