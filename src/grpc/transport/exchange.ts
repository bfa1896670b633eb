import type { Account } from "../../access/account.ts";
import { KeyUse } from "../../access/key-use.ts";
import type { Timer } from "../../base/clock.ts";
import type { Log } from "../../base/log.ts";
import type { AccessRecord } from "../../base/log-access.ts";
import { naming } from "../../base/request-id.ts";
import { quote, StatusError, stackOfFault } from "../../base/status.ts";
import type { ByteBudget } from "../../flow/budget.ts";
import { Client, type Transport } from "../../flow/client.ts";
import type { ClientCall } from "../../flow/client-call.ts";
import type { Headers } from "../../http2/header-list.ts";
import { ERROR } from "../../http2/protocol.ts";
import type { Stream, StreamListener } from "../../http2/stream.ts";
import { RequestTiming } from "../../tracing/request-timing.ts";
import { outcomeOf, type SlowRequests } from "../../tracing/slow-requests.ts";
import { RpcError, STATUS, trailersOf } from "../status.ts";
import type { Compression } from "./compression.ts";
import { Inbox, type InboxListener, type InboxOwner } from "./inbox.ts";
import { Outbox } from "./outbox.ts";
import { codeOf, endRecord } from "./record.ts";

/** What an RPC does with one call. No method may throw. */
export interface Handler extends InboxListener {
  /** See `Transport`. */
  flowChanged?(): void;
  /** The server is shutting down: a call that would go on for ever must end. */
  drain?(): void;
  /** Called once, last: the call has ended, well or not. Whatever is still under way has no reader. */
  closed?(): void;
}

export interface ExchangeSetup {
  readonly budget: ByteBudget;
  readonly log: Log;
  readonly slowRequests: SlowRequests | undefined;
  readonly maxMessageBytes: number;
  readonly compression: Compression | undefined;
  /** On a server with keys. Throws once the call's key is no longer valid. */
  readonly account?: () => Account | undefined;
  handlerFor(exchange: Exchange): Handler;
}

/** What serves a stream of a gRPC connection. */
export interface StreamServer extends StreamListener {
  /** The server is shutting down: it must end without waiting for the client to send more. */
  drain(reason: Error): void;
  /** Resets the stream if it has been the client's turn since the last check, and the client has done nothing. */
  checkStall(): void;
  /** The server is holding its answers back, which is no stall of the client. */
  held?(): void;
}

export interface ExchangeOwner {
  /** A call on it has sent more than its client keeps for a retry. */
  hasLargeCalls: boolean;
  destroy(): void;
}

/** The default of gRPC's clients. */
const RETRY_BUFFER_BYTES = 256 * 1024;

const TIMEOUT = /^(\d{1,8})([HMSmun])$/;
const US_PER_UNIT = { H: 3600e6, M: 60e6, S: 1e6, m: 1e3, u: 1, n: 1e-3 } as const;

function timeoutUsOf(header: string | undefined): number | undefined {
  if (header === undefined) return undefined;
  const match = TIMEOUT.exec(header);
  if (match) return Number(match[1]) * US_PER_UNIT[match[2] as keyof typeof US_PER_UNIT];
  throw new RpcError("INTERNAL", `grpc-timeout is ${quote(header)}. Give digits and a unit, as in 250m.`);
}

/** One RPC on one HTTP/2 stream. It owns both directions, the deadline, the handler and the calls. */
export class Exchange implements StreamServer, InboxOwner, Transport {
  readonly protocol = "GRPC";
  readonly client: Client;
  readonly headers: Headers;
  /** Undefined while the access log is off. */
  readonly record: AccessRecord | undefined;
  readonly timing: RequestTiming;
  /** Set by a handler for which each message is an inference request of its own. */
  timesEachMessage = false;
  readonly inbox: Inbox;
  readonly outbox: Outbox;
  readonly #stream: Stream;
  readonly #owner: ExchangeOwner;
  readonly #log: Log;
  readonly #account: ExchangeSetup["account"];
  readonly #slowRequests: SlowRequests | undefined;
  #messages = 0;
  #handler: Handler | undefined;
  readonly #deadline: Timer | undefined;
  #receivedBytes = 0;
  #sentBytes = 0;
  #wasDisconnected = false;
  #lastProgress: number | undefined;

  /** Throws if the headers are bad, and has then acquired nothing. */
  constructor(
    stream: Stream,
    requestId: string,
    setup: ExchangeSetup,
    owner: ExchangeOwner,
    record: AccessRecord | undefined,
  ) {
    const { headers } = stream;
    const timeoutUs = timeoutUsOf(headers["grpc-timeout"]);
    this.headers = headers;
    this.record = record;
    this.#account = setup.account;
    const keyName = setup.account?.()?.name;
    if (record) record.keyName = keyName;
    this.#stream = stream;
    this.#owner = owner;
    this.#log = setup.log;
    this.#slowRequests = setup.slowRequests;
    this.timing = new RequestTiming(requestId, setup.budget.clock.nowUs());
    this.timing.keyName = keyName;
    this.client = new Client(setup.budget, this);
    this.outbox = new Outbox(stream, setup.compression, this.client, requestId);
    this.#handler = setup.handlerFor(this);
    this.inbox = new Inbox(stream, this, setup.maxMessageBytes, this.#handler);
    if (timeoutUs !== undefined) this.#deadline = setup.budget.clock.after(timeoutUs, () => this.#expire());
  }

  /** Ends the call with an error, after the messages already sent. Work under way is given up. */
  fail(thrown: unknown): void {
    this.logFault(thrown);
    this.outbox.finish(trailersOf(thrown));
    this.#dismissHandler();
  }

  /** For a fault of the server that no model's log has. */
  logFault(thrown: unknown, { requestId }: RequestTiming = this.timing): void {
    const stack =
      thrown instanceof StatusError || thrown instanceof RpcError ? undefined : stackOfFault(thrown);
    if (stack) this.#log.error(naming(requestId, `${this.headers[":path"]} failed: ${stack}`));
  }

  keyForMessage(): KeyUse | undefined {
    const account = this.#account?.();
    if (account && this.record) this.record.keyName = account.name;
    return account && new KeyUse(account, this.record);
  }

  timingFor(nowUs: number): RequestTiming {
    return this.timesEachMessage
      ? new RequestTiming(this.timing.requestId, nowUs, ++this.#messages)
      : this.timing;
  }

  callClosed({ timing }: ClientCall): void {
    if (!this.timesEachMessage) return;
    const endUs = this.client.budget.clock.nowUs();
    const outcome = outcomeOf(timing.calls.failed, timing.isAnswered);
    this.#slowRequests?.offer(timing, endUs, "grpc", outcome);
    this.record?.endMessage(timing.requestId, timing.calls.model, outcome, timing.breakdown(endUs));
  }

  dropUpload(reason: StatusError): void {
    this.inbox.abort(reason);
  }

  /** A reset cannot free what is in a write to a stalled socket, so the second time the connection goes. */
  disconnect(reason: StatusError): void {
    const what = this.#wasDisconnected && this.#stream.isOver ? "connection" : "stream";
    this.#wasDisconnected = true;
    this.#log.warn(`closing a gRPC ${what} (${this.headers[":path"]}): ${reason.message}`);
    if (what === "connection") this.#owner.destroy();
    else if (this.outbox.hasBacklog) this.#stream.reset(ERROR.ENHANCE_YOUR_CALM);
    else this.fail(reason);
  }

  flowChanged(): void {
    this.#handler?.flowChanged?.();
  }

  drain(reason: Error): void {
    this.inbox.end(reason);
    this.#handler?.drain?.();
  }

  checkStall(): void {
    const steps = this.outbox.progress;
    const chunks = this.inbox.progress;
    // The two counts get different signs, so that one is never taken for the other.
    const progress = steps ?? (chunks === undefined ? undefined : -1 - chunks);
    const isStalled = progress !== undefined && progress === this.#lastProgress;
    this.#lastProgress = progress;
    if (isStalled) this.#stream.reset(ERROR.CANCEL);
  }

  held(): void {
    this.client.sent(0);
  }

  data(piece: Buffer): void {
    this.#receivedBytes += piece.length;
    if (this.#receivedBytes > RETRY_BUFFER_BYTES) this.#owner.hasLargeCalls = true;
    if (this.record) this.record.requestBytes = this.#receivedBytes;
    this.inbox.receive(piece);
  }

  ended(): void {
    this.inbox.end(undefined);
  }

  sent(bytes: number): void {
    this.#sentBytes += bytes;
    this.outbox.sent(bytes);
  }

  aborted(droppedBytes: number): void {
    this.#dismissHandler();
    this.outbox.abort(droppedBytes);
  }

  closed(): void {
    this.#dismissHandler();
    this.client.close();
    const { timing, record } = this;
    const { trailers } = this.outbox;
    if (!timing.isInference) {
      if (record) endRecord(record, trailers, this.#sentBytes);
      return;
    }
    const endUs = this.client.budget.clock.nowUs();
    const code = codeOf(trailers);
    const whole = trailers !== undefined;
    this.#slowRequests?.offer(timing, endUs, "grpc", outcomeOf(whole && code !== STATUS.OK, whole), code);
    if (record) endRecord(record, trailers, this.#sentBytes, timing.breakdown(endUs));
  }

  #expire(): void {
    // A status would have to wait behind the bytes that the client has not read.
    if (this.outbox.hasBacklog) this.#stream.reset(ERROR.CANCEL);
    else this.fail(new RpcError("DEADLINE_EXCEEDED", "Deadline Exceeded"));
  }

  #dismissHandler(): void {
    const handler = this.#handler;
    this.#handler = undefined;
    this.#deadline?.cancel();
    this.inbox.close();
    handler?.closed?.();
    this.client.closeCalls();
  }
}
