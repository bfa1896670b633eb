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

/** Triton answers 400 here, not 413. */
export function tooLarge(what: string, limitBytes: number): StatusError {
  return invalid(
    `${what} exceeds the maximum allowed value of ${limitBytes} bytes. ` +
      "Use --http-max-input-size to increase the limit.",
  );
}
