import type { IncomingMessage, ServerResponse } from "node:http";
import type { Clock } from "../../base/clock.ts";
import { type AccessLog, AccessRecord, loggedPath } from "../../base/log-access.ts";
import { Queue } from "../../base/queue.ts";
import { naming, REQUEST_ID_HEADER, type RequestIds } from "../../base/request-id.ts";
import { OverQuota, StatusError, stackOfFault, toStatus } from "../../base/status.ts";
import { runSteps, type Steps } from "../../base/steps.ts";
import type { ByteBudget } from "../../flow/budget.ts";
import type { Client } from "../../flow/client.ts";
import { ClientCall, type Origin } from "../../flow/client-call.ts";
import { EMPTY, flatten, type Payload, piecesOf, Rope } from "../../tensor/payload.ts";
import { RequestTiming } from "../../tracing/request-timing.ts";
import { outcomeOf, type SlowRequests } from "../../tracing/slow-requests.ts";
import { errorJson, HTTP_STATUS } from "./status.ts";

/**
 * Ends the answers that become ready together one straight after another. Each write may have to wake its
 * reader, which costs more than the write; a reader that is still awake from the last costs nothing.
 */
export class ResponseFlusher {
  #waiting: (readonly [ServerResponse, Buffer])[] = [];

  end(response: ServerResponse, body: Buffer): void {
    if (this.#waiting.push([response, body]) === 1) process.nextTick(this.#flush);
  }

  readonly #flush = (): void => {
    const ready = this.#waiting;
    this.#waiting = [];
    for (const [response, body] of ready) response.end(body);
  };
}

export interface ExchangeParts {
  readonly budget: ByteBudget;
  readonly clock: Clock;
  readonly log: AccessLog;
  readonly flusher: ResponseFlusher;
  readonly ids: RequestIds;
  /** Absent on a port that runs no model. */
  readonly slowRequests?: SlowRequests;
}

/** Names and values in turn. */
export type HeaderList = string[];

/** Writes the body of an error. */
export type ErrorFormat = (message: string, status: number, cause?: StatusError) => string;

/** Chooses the status of an error, in place of the table. */
export type ErrorStatus = (error: StatusError) => number;

export const JSON_TYPE = "application/json";

/** For the access log, of a client that left before any answer. The number is nginx's. */
const CLIENT_LEFT = 499;

/** Copying less than this costs less than writing it in pieces. */
const JOINED_BELOW_BYTES = 16 * 1024;

/** A write reports only its end, so its size decides how well a slow reader is told from a stalled one. */
const MAX_WRITE_BYTES = 1024 * 1024;

/** One request and its answer. It owns the call, and the lease on the answer's bytes until they have left. */
export class Exchange implements Origin {
  readonly protocol = "HTTP";
  readonly call: ClientCall;
  readonly request: IncomingMessage;
  readonly requestId: string;
  /** Undefined while the access log is off. */
  readonly record: AccessRecord | undefined;
  /** The last byte of the request is here. */
  arrived: boolean;
  /** Drops what has been kept of the body. */
  dropBody: (() => void) | undefined;
  lease: Disposable | undefined;
  errorFormat: ErrorFormat = errorJson;
  errorStatus: ErrorStatus | undefined;
  readonly #response: ServerResponse;
  readonly #parts: ExchangeParts;
  #state: "UNANSWERED" | "STREAMING" | "ANSWERED" | "CLOSED" = "UNANSWERED";
  /** This exchange's part of its client's backlog. */
  #unsentBytes = 0;
  /** What waits for the write that is under way. Undefined if none is. */
  #unwritten: Queue<Buffer> | undefined;

  constructor(request: IncomingMessage, response: ServerResponse, client: Client, parts: ExchangeParts) {
    const { "content-length": length = "0", "transfer-encoding": framing } = request.headers;
    this.request = request;
    this.requestId = parts.ids.idFor(request.headers[REQUEST_ID_HEADER]);
    this.call = new ClientCall(client, this);
    this.arrived = framing === undefined && Number(length) === 0;
    if (this.arrived) this.call.timing.uploadedUs = this.call.arrivedUs;
    this.#response = response;
    this.#parts = parts;
    response.sendDate = false;
    this.record =
      parts.log.access &&
      new AccessRecord(parts, {
        requestId: this.requestId,
        protocol: "http",
        method: request.method,
        url: request.url,
        client: request.socket.remoteAddress,
        traceparent: request.headers.traceparent,
      });
  }

  get headers(): IncomingMessage["headers"] {
    return this.request.headers;
  }

  get log(): AccessLog {
    return this.#parts.log;
  }

  /** False once nothing more can be sent. */
  get open(): boolean {
    return (this.#state === "UNANSWERED" || this.#state === "STREAMING") && !this.call.closed;
  }

  timingFor(nowUs: number): RequestTiming {
    return new RequestTiming(this.requestId, nowUs);
  }

  dropUpload(reason: unknown): void {
    this.dropBody?.();
    this.call.releaseInput();
    this.fail(reason);
  }

  /** Counts bytes of the answer that are yet to be encoded. */
  encoding(bytes: number): void {
    this.#unsentBytes += bytes;
    this.call.client.queued(bytes);
  }

  releaseLease(): void {
    const lease = this.lease;
    this.lease = undefined;
    lease?.[Symbol.dispose]();
  }

  /** The answer has left `whole`, or never will. */
  close(whole = false): void {
    if (this.#state === "CLOSED") return;
    const status = this.#state === "UNANSWERED" ? CLIENT_LEFT : this.#response.statusCode;
    this.#state = "CLOSED";
    this.#unwritten = undefined;
    this.call.close();
    this.#report(status, whole);
    this.#sent(this.#unsentBytes);
    this.releaseLease();
  }

  /** Runs what fits in one step at once, and the rest in later turns while the exchange is open. */
  run(steps: Steps<void>): void {
    const isWanted = (): boolean => {
      // With no write under way, the client waits for the server's encoding.
      if (this.#unsentBytes > 0 && this.open && !this.#unwritten) this.call.client.caughtUp();
      return this.open;
    };
    runSteps(steps, isWanted, (thrown) => this.fail(thrown));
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
    headers.push("Content-Length", `${body.length}`, REQUEST_ID_HEADER, this.requestId);
    response.writeHead(status, headers);
    this.#state = "ANSWERED";
    if (!this.arrived) {
      for (const piece of piecesOf(body)) response.write(piece);
      // Many clients read nothing until they have sent everything, and an earlier end could reset them.
      this.request.on("end", () => response.end()).resume();
    } else if (!this.call.hasTurn) {
      // Counting it would pause the call that it waits for. Node stops reading once such answers pile up.
      response.end(flatten(body));
    } else {
      this.encoding(body.length - this.#unsentBytes);
      const isSmall = body.length < (body instanceof Rope ? JOINED_BELOW_BYTES : MAX_WRITE_BYTES);
      if (isSmall) this.#parts.flusher.end(response, flatten(body));
      else this.#write(body);
    }
    this.call.leaveOrder();
  }

  sendJson(json: string, status = 200, headers: HeaderList = []): void {
    this.send(status, [...headers, "Content-Type", JSON_TYPE], Buffer.from(json));
  }

  refuse(status: number, message: string, headers?: HeaderList): void {
    this.sendJson(this.errorFormat(message, status), status, headers);
  }

  /** For a fault of the server that no model's log has. The query is left out, since it may hold a key. */
  logFault(thrown: unknown): void {
    const stack = thrown instanceof StatusError ? undefined : stackOfFault(thrown);
    if (!stack) return;
    const { method, url } = this.request;
    this.#parts.log.error(naming(this.requestId, `${method} ${loggedPath(url)} failed: ${stack}`));
  }

  fail(thrown: unknown): void {
    this.logFault(thrown);
    const error = toStatus(thrown);
    const isOverQuota = error instanceof OverQuota;
    const status = isOverQuota ? 429 : (this.errorStatus?.(error) ?? HTTP_STATUS[error.code]);
    const headers = isOverQuota ? ["Retry-After", `${error.retryAfterSecs}`] : [];
    // A stream that is cut off cannot pass for a complete one.
    if (this.#state === "STREAMING") this.request.socket.destroy();
    else this.sendJson(this.errorFormat(error.message, status, error), status, headers);
  }

  /** The head leaves with the first `write`. */
  startStream(status: number, headers: HeaderList): void {
    if (this.#state !== "UNANSWERED") return;
    this.#response.writeHead(status, [...headers, REQUEST_ID_HEADER, this.requestId]);
    this.#state = "STREAMING";
  }

  /** `encodedBytes` is what `encoding` has counted for these bytes. */
  write(bytes: Payload, encodedBytes = 0): void {
    if (this.#state !== "STREAMING") return;
    if (this.record) this.record.responseBytes += bytes.length;
    this.encoding(bytes.length - encodedBytes);
    this.#write(bytes);
  }

  endStream(): void {
    if (this.#state !== "STREAMING") return;
    this.#state = "ANSWERED";
    this.#endIfWritten();
    this.call.leaveOrder();
  }

  #report(status: number, whole: boolean): void {
    const { timing } = this.call;
    if (!timing.isInference) {
      this.record?.end(status, whole);
      return;
    }
    const endUs = this.#parts.clock.nowUs();
    const hasFailed = timing.calls.failed || (status >= 400 && status !== CLIENT_LEFT);
    this.#parts.slowRequests?.offer(timing, endUs, "http", outcomeOf(hasFailed, whole), status);
    this.record?.end(status, whole, timing.breakdown(endUs));
  }

  #write(bytes: Payload): void {
    const isIdle = !this.#unwritten;
    this.#unwritten ??= new Queue();
    for (const piece of piecesOf(bytes)) this.#unwritten.push(piece);
    if (isIdle) this.#writeNext(this.#unwritten);
  }

  #writeNext(unwritten: Queue<Buffer>): void {
    let bytes = 0;
    const written = (failure: unknown): void => {
      if (failure || this.#state === "CLOSED") return;
      if (unwritten.size > 0) this.#writeNext(unwritten);
      else this.#unwritten = undefined;
      this.#sent(bytes);
    };
    for (let isLast = false; !isLast; ) {
      const whole = unwritten.shift() as Buffer;
      const piece =
        whole.length > MAX_WRITE_BYTES - bytes ? whole.subarray(0, MAX_WRITE_BYTES - bytes) : whole;
      if (piece !== whole) unwritten.unshift(whole.subarray(piece.length));
      bytes += piece.length;
      isLast = bytes === MAX_WRITE_BYTES || unwritten.size === 0;
      this.#response.write(piece, isLast ? written : undefined);
    }
    this.#endIfWritten();
  }

  /** Not after the last write's callback, so that the end leaves with it. */
  #endIfWritten(): void {
    if (this.#state === "ANSWERED" && !this.#unwritten?.size) this.#response.end();
  }

  #sent(bytes: number): void {
    this.#unsentBytes -= bytes;
    this.call.client.sent(bytes);
  }
}
