import { type Code, OverQuota, toStatus } from "../base/status.ts";

/** gRPC's status numbers. */
export const STATUS = {
  OK: 0,
  CANCELLED: 1,
  UNKNOWN: 2,
  INVALID_ARG: 3,
  DEADLINE_EXCEEDED: 4,
  NOT_FOUND: 5,
  ALREADY_EXISTS: 6,
  PERMISSION_DENIED: 7,
  RESOURCE_EXHAUSTED: 8,
  UNSUPPORTED: 12,
  INTERNAL: 13,
  UNAVAILABLE: 14,
  UNAUTHENTICATED: 16,
} as const satisfies Record<Code | "OK" | TransportCode, number>;

type TransportCode = "DEADLINE_EXCEEDED" | "RESOURCE_EXHAUSTED";

/** A failure of the call as a whole, which a stream cannot report in a message and then go on. */
export class RpcError extends Error {
  override readonly name = "RpcError";
  readonly code: Code | TransportCode;

  constructor(code: Code | TransportCode, message: string) {
    super(message);
    this.code = code;
  }
}

/** Any other refusal has the HTTP status 200, which a plain HTTP client or a probe would take for success. */
export class NotGrpc extends RpcError {
  readonly httpStatus: number;

  constructor(httpStatus: number) {
    super("INTERNAL", "this port takes only gRPC. Send HTTP requests to the HTTP port.");
    this.httpStatus = httpStatus;
  }
}

export function shuttingDown(): RpcError {
  return new RpcError("UNAVAILABLE", "the server is shutting down. Retry on another one, or later.");
}

export function noRequest(): RpcError {
  return new RpcError("INTERNAL", "the call ended without a request message.");
}

export function tooLarge(what: string, limitBytes: number): RpcError {
  return new RpcError(
    "RESOURCE_EXHAUSTED",
    `${what} is larger than the limit of ${limitBytes} bytes. Send less in one request; ` +
      "for tensors and model files, --grpc-max-input-size moves the limit.",
  );
}

export function tooMuchMetadata(limitBytes: number): RpcError {
  return new RpcError(
    "RESOURCE_EXHAUSTED",
    `the call's metadata is larger than the limit of ${limitBytes} bytes. Send large values in the message.`,
  );
}

export type Trailers = Readonly<Record<string, string>>;

export const OK: Trailers = { "grpc-status": String(STATUS.OK) };

export function trailersOf(thrown: unknown): Trailers {
  if (thrown instanceof OverQuota) {
    return {
      ...trailersOf(new RpcError("RESOURCE_EXHAUSTED", thrown.message)),
      "grpc-retry-pushback-ms": String(thrown.retryAfterMs),
      "retry-after": String(thrown.retryAfterSecs),
    };
  }
  const { code, message } = thrown instanceof RpcError ? thrown : toStatus(thrown);
  return { "grpc-status": String(STATUS[code]), "grpc-message": encodeMessage(message) };
}

/** Clients refuse headers of more than 8 KiB in all, and some proxies allow less. */
export const MAX_MESSAGE_CHARACTERS = 4000;
const CUT = " [...] ";

/** Percent-encodes. A long text loses its middle, since a traceback has its cause at either end. */
export function encodeMessage(text: string): string {
  const whole = encodeEach(text.slice(0, MAX_MESSAGE_CHARACTERS + 1));
  let encoded = whole.join("");
  if (encoded.length > MAX_MESSAGE_CHARACTERS) {
    const half = (MAX_MESSAGE_CHARACTERS - CUT.length) / 2;
    const end = leading(encodeEach(text.slice(-MAX_MESSAGE_CHARACTERS)).reverse(), half).reverse();
    encoded = [...leading(whole, half), CUT, ...end].join("");
  }
  // HTTP/2 forbids a space at either end of a header.
  return encoded.replace(/^ | $/g, "%20");
}

function encodeEach(text: string): string[] {
  return Array.from(text, (character) =>
    character >= " " && character <= "~" && character !== "%"
      ? character
      : Buffer.from(character).toString("hex").toUpperCase().replace(/../g, "%$&"),
  );
}

function leading(parts: readonly string[], maxCharacters: number): string[] {
  let characters = 0;
  return parts.filter((part) => {
    characters += part.length;
    return characters <= maxCharacters;
  });
}
