import type { Clock } from "./clock.ts";
import type { Log } from "./log.ts";
import type { LogFields } from "./log-format.ts";

const MAX_TEXT_CHARACTERS = 512;
/** The origin that a proxy puts before a path, and the query. Either can hold a key. */
const AROUND_PATH = /^[a-z][a-z\d+.-]*:\/\/[^/?#]*|[?#].*/gis;
const TRACEPARENT = /^[\da-f]{2}-([\da-f]{32})-[\da-f]{16}-[\da-f]{2}/;

export interface AccessLog extends Log {
  /** Takes a request that has ended. Absent while the access log is off, so that it then costs nothing. */
  readonly access?: ((fields: LogFields, message?: string) => void) | undefined;
}

export interface RequestHead {
  readonly requestId: string;
  readonly protocol: "http" | "grpc";
  readonly method: string | undefined;
  readonly url: string | undefined;
  readonly client: string | undefined;
  readonly traceparent: string | readonly string[] | undefined;
}

/** What the access log will say of one request. It has no place for a key, a body or an error's text. */
export class AccessRecord {
  /** The pattern that an HTTP path matched. */
  route: string | undefined;
  model: string | undefined;
  keyName: string | undefined;
  /** Counted only for a key with a name. */
  tokens: number | undefined;
  requestBytes = 0;
  responseBytes = 0;
  readonly #log: AccessLog;
  readonly #clock: Clock;
  readonly #head: RequestHead;
  readonly #arrivedUs: number;

  constructor({ log, clock }: { readonly log: AccessLog; readonly clock: Clock }, head: RequestHead) {
    this.#log = log;
    this.#clock = clock;
    this.#head = head;
    this.#arrivedUs = clock.nowUs();
  }

  /** `whole` is false if the answer was cut off, or never began. An inference request has a `breakdown`. */
  end(status: number, whole: boolean, breakdown?: LogFields): void {
    const { requestId, protocol, method, url, client, traceparent } = this.#head;
    this.#log.access?.({
      protocol,
      method: cut(method),
      path: loggedPath(url),
      route: this.route,
      model: cut(this.model),
      status,
      aborted: whole ? undefined : true,
      duration_ms: Math.round(this.#clock.nowUs() - this.#arrivedUs) / 1000,
      request_bytes: this.requestBytes,
      response_bytes: this.responseBytes,
      client,
      trace_id: TRACEPARENT.exec(String(traceparent))?.[1],
      // New fields go last, since programs match the text formats by position.
      request_id: requestId,
      key_name: this.keyName,
      tokens: this.tokens,
      ...breakdown,
    });
  }

  /**
   * One request on a stream has ended. The stream is still the one `request`, so this entry has another message, and
   * none of the fields by which programs know those, such as `protocol`, `path` and `status`.
   */
  endMessage(requestId: string, model: string, outcome: string, breakdown: LogFields): void {
    const fields = { request_id: requestId, model: cut(model), outcome, key_name: this.keyName };
    this.#log.access?.({ ...fields, ...breakdown }, "stream message");
  }
}

export function loggedPath(url: string | undefined): string | undefined {
  return cut(url?.replace(AROUND_PATH, ""));
}

function cut(text: string | undefined): string | undefined {
  if (!text) return undefined;
  return text.length > MAX_TEXT_CHARACTERS ? `${text.slice(0, MAX_TEXT_CHARACTERS)}...` : text;
}
