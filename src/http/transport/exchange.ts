import type { IncomingMessage, ServerResponse } from "node:http";
import type { ByteBudget } from "../../base/budget.ts";
import type { Clock } from "../../base/clock.ts";
import { type AccessLog, AccessRecord, loggedPath } from "../../base/log-access.ts";
import { StatusError, toStatus } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { EMPTY, flatten, type Payload, piecesOf, Rope } from "../../tensor/payload.ts";
import type { ResponseFlusher } from "./response-flusher.ts";
import { errorJson, HTTP_STATUS } from "./status.ts";

export interface ExchangeParts {
  readonly budget: ByteBudget;
  readonly clock: Clock;
  readonly log: AccessLog;
  readonly flusher: ResponseFlusher;
}

/** Names and values in turn. */
export type HeaderList = string[];

/** Writes the body of an error. */
export type ErrorFormat = (message: string, status: number, cause?: StatusError) => string;

export const JSON_TYPE = "application/json";

/** For the access log, of a client that left before any answer. The number is nginx's. */
const CLIENT_LEFT = 499;

/** Copying less than this costs less than writing it in pieces. */
const JOINED_BELOW_BYTES = 16 * 1024;

/**
 * One request and its answer. It owns the request's share of the budget and the lease on the answer's
 * bytes, and releases both when the socket and every other holder are done with them.
 */
export class Exchange {
  readonly request: IncomingMessage;
  readonly arrivedUs: number;
  /** Undefined while the access log is off. */
  readonly record: AccessRecord | undefined;
  /** The last byte of the request is here. */
  arrived: boolean;
  /** Cancelled when the exchange closes. */
  work: { cancel(): void } | undefined;
  lease: Disposable | undefined;
  errorFormat: ErrorFormat = errorJson;
  readonly #response: ServerResponse;
  readonly #parts: ExchangeParts;
  #state: "UNANSWERED" | "STREAMING" | "ANSWERED" | "CLOSED" = "UNANSWERED";
  #takenBytes = 0;
  /** The socket is the first. */
  #holders = 1;

  constructor(request: IncomingMessage, response: ServerResponse, parts: ExchangeParts) {
    const { "content-length": length = "0", "transfer-encoding": framing } = request.headers;
    this.request = request;
    this.arrivedUs = parts.clock.nowUs();
    this.arrived = framing === undefined && Number(length) === 0;
    this.#response = response;
    this.#parts = parts;
    response.sendDate = false;
    this.record =
      parts.log.access &&
      new AccessRecord(parts, {
        protocol: "http",
        method: request.method,
        url: request.url,
        client: request.socket.remoteAddress,
        traceparent: request.headers.traceparent,
      });
  }

  /** False once nothing more can be sent. */
  get open(): boolean {
    return this.#state === "UNANSWERED" || this.#state === "STREAMING";
  }

  /** Throws UNAVAILABLE if the server holds too much. Only while the exchange is open or held. */
  take(bytes: number): void {
    this.#parts.budget.take(bytes);
    this.#takenBytes += bytes;
  }

  /** For a request whose bytes have been dropped before its end. */
  giveBackAll(): void {
    this.#parts.budget.giveBack(this.#takenBytes);
    this.#takenBytes = 0;
  }

  /** Keeps the budget and the lease past the end of the socket, until `letGo`. */
  hold(): void {
    this.#holders += 1;
  }

  letGo(): void {
    this.#holders -= 1;
    if (this.#holders > 0) return;
    this.giveBackAll();
    this.releaseLease();
  }

  releaseLease(): void {
    const lease = this.lease;
    this.lease = undefined;
    lease?.[Symbol.dispose]();
  }

  /** The answer has left `whole`, or never will. */
  close(whole = false): void {
    if (this.#state === "CLOSED") return;
    this.record?.end(this.#state === "UNANSWERED" ? CLIENT_LEFT : this.#response.statusCode, whole);
    this.#state = "CLOSED";
    this.work?.cancel();
    this.work = undefined;
    this.letGo();
  }

  /** Runs what fits in one step at once, and the rest in later turns while the exchange is open. */
  run(steps: Steps<void>): void {
    if (!this.open) return;
    try {
      if (!steps.next().done) setImmediate(() => this.run(steps));
    } catch (thrown) {
      this.fail(thrown);
    }
  }

  inviteBody(): void {
    if (this.request.headers.expect !== undefined && this.request.httpVersion === "1.1") {
      this.#response.writeContinue();
    }
  }

  /** Tells the client, if there is still time, to send no other request on this connection. */
  makeLast(): void {
    this.#response.shouldKeepAlive = false;
  }

  /** Adds to `headers`. Only the first answer counts. */
  send(status: number, headers: HeaderList = [], body: Payload = EMPTY): void {
    if (this.#state !== "UNANSWERED") return;
    const response = this.#response;
    if (this.record) this.record.responseBytes = body.length;
    headers.push("Content-Length", `${body.length}`);
    response.writeHead(status, headers);
    this.#state = "ANSWERED";
    if (this.arrived && (!(body instanceof Rope) || body.length < JOINED_BELOW_BYTES)) {
      this.#parts.flusher.end(response, flatten(body));
      return;
    }
    for (const piece of piecesOf(body)) response.write(piece);
    if (this.arrived) response.end();
    // Many clients read nothing until they have sent everything, and an earlier end could reset them.
    else this.request.on("end", () => response.end()).resume();
  }

  sendJson(json: string, status = 200, headers: HeaderList = []): void {
    this.send(status, [...headers, "Content-Type", JSON_TYPE], Buffer.from(json));
  }

  refuse(status: number, message: string, headers?: HeaderList): void {
    this.sendJson(this.errorFormat(message, status), status, headers);
  }

  fail(thrown: unknown): void {
    if (!(thrown instanceof StatusError)) {
      const { method, url } = this.request;
      const cause = thrown instanceof Error ? thrown.stack : thrown;
      this.#parts.log.error(`${method} ${loggedPath(url)} failed: ${cause}`);
    }
    const error = toStatus(thrown);
    const status = HTTP_STATUS[error.code];
    // A stream that is cut off cannot pass for a complete one.
    if (this.#state === "STREAMING") this.request.socket.destroy();
    else this.sendJson(this.errorFormat(error.message, status, error), status);
  }

  /** The head leaves with the first `write`. */
  startStream(status: number, headers: HeaderList): void {
    if (this.#state !== "UNANSWERED") return;
    this.#response.writeHead(status, headers);
    this.#state = "STREAMING";
  }

  /** `left` is called when the bytes have left, and perhaps never if the client goes. */
  write(bytes: Payload, left: () => void): void {
    if (this.#state !== "STREAMING") return;
    if (this.record) this.record.responseBytes += bytes.length;
    const pieces = piecesOf(bytes);
    for (const piece of pieces) this.#response.write(piece, piece === pieces.at(-1) ? left : undefined);
  }

  endStream(): void {
    if (this.#state !== "STREAMING") return;
    this.#state = "ANSWERED";
    this.#response.end();
  }
}
