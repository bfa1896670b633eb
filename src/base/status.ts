/** In the order of Triton's numeric error codes, which Python models see. */
const MODEL_CODES = [
  "UNKNOWN",
  "INTERNAL",
  "NOT_FOUND",
  "INVALID_ARG",
  "UNAVAILABLE",
  "UNSUPPORTED",
  "ALREADY_EXISTS",
  "CANCELLED",
] as const;

export const CODES: readonly Code[] = MODEL_CODES;

/** The last two are for a client's key, so no model sees or gives them. */
export type Code = (typeof MODEL_CODES)[number] | "UNAUTHENTICATED" | "PERMISSION_DENIED";

/** An error that a client may see. Each protocol maps the code to a status in one table. */
export class StatusError extends Error {
  override readonly name: string = "StatusError";
  readonly code: Code;

  constructor(code: Code, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** A key's quota refuses the request. Each protocol has a status of its own for that, with a hint. */
export class OverQuota extends StatusError {
  readonly retryAfterMs: number;
  readonly retryAfterSecs: number;

  constructor(cause: string, retryAfterMs: number) {
    const secs = Math.ceil(retryAfterMs / 1000);
    super("UNAVAILABLE", `${cause}. Retry in ${secs} s.`);
    this.retryAfterMs = retryAfterMs;
    this.retryAfterSecs = secs;
  }
}

export function invalid(message: string): StatusError {
  return new StatusError("INVALID_ARG", message);
}

export function unavailable(message: string): StatusError {
  return new StatusError("UNAVAILABLE", message);
}

export function cancellation(): StatusError {
  return new StatusError("CANCELLED", "the request was cancelled");
}

/** The system's own words for these do not say that a limit is the cause. */
const LIMIT_REMEDIES: ReadonlyMap<unknown, string> = new Map([
  ["EMFILE", ". Retry, or raise the limit on open files (ulimit -n)."],
  ["EFBIG", ". Raise the limit on the size of a file (ulimit -f)."],
]);

export function messageOf(thrown: unknown): string {
  if (!(thrown instanceof Error)) return String(thrown);
  return thrown.message + (LIMIT_REMEDIES.get((thrown as { code?: unknown }).code) ?? "");
}

/** Why a file could not be opened, without the system call and the path that Node.js adds. */
export function fileReasonOf(thrown: unknown): string {
  return messageOf(thrown).replace(/,.*/s, "");
}

/** Anything that is not already a status is a fault of the server. */
export function toStatus(thrown: unknown): StatusError {
  return thrown instanceof StatusError
    ? thrown
    : new StatusError("INTERNAL", messageOf(thrown), { cause: thrown });
}

/** The stack, if this is a fault of the server's own code, before or after `toStatus`. */
export function stackOfFault(thrown: unknown): string | undefined {
  const fault = thrown instanceof StatusError && thrown.code === "INTERNAL" ? thrown.cause : thrown;
  return fault instanceof Error && !(fault instanceof StatusError) ? fault.stack : undefined;
}

const QUOTED_CHARACTERS = 200;

/** A client's text for an error message, cut so that a huge name cannot make a huge answer. */
export function shorten(text: string): string {
  return text.length > QUOTED_CHARACTERS ? `${text.slice(0, QUOTED_CHARACTERS)}...` : text;
}

export function quote(text: string): string {
  return `'${shorten(text)}'`;
}
