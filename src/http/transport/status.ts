import { type Code, invalid, type StatusError } from "../../base/status.ts";

export const HTTP_STATUS: Readonly<Record<Code, number>> = {
  UNKNOWN: 400,
  INTERNAL: 500,
  NOT_FOUND: 404,
  INVALID_ARG: 400,
  UNAVAILABLE: 503,
  UNSUPPORTED: 501,
  ALREADY_EXISTS: 400,
  CANCELLED: 400,
  UNAUTHENTICATED: 401,
  PERMISSION_DENIED: 403,
};

export function errorJson(message: string): string {
  return JSON.stringify({ error: message });
}

const RAISE_LIMIT = "Use --http-max-input-size to increase the limit.";

/** Triton answers 400 here, not 413. */
export function tooLarge(what: string, limitBytes: number): StatusError {
  return invalid(`${what} exceeds the maximum allowed value of ${limitBytes} bytes. ${RAISE_LIMIT}`);
}

export function jsonTooLarge(bytes: number, limitBytes: number): StatusError {
  return invalid(
    `request JSON size of ${bytes} bytes exceeds the maximum allowed input size of ${limitBytes} bytes. ${RAISE_LIMIT}`,
  );
}
