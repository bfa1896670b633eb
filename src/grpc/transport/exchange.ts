import { constants, type IncomingHttpHeaders, type ServerHttp2Stream } from "node:http2";
import type { Timer } from "../../base/clock.ts";
import type { Log } from "../../base/log.ts";
import type { AccessRecord } from "../../base/log-access.ts";
import type { QueueNode } from "../../base/queue.ts";
import { quote, StatusError, stackOfFault } from "../../base/status.ts";
import type { ByteBudget } from "../../flow/budget.ts";
import { Client, type Transport } from "../../flow/client.ts";
import { RpcError, trailersOf } from "../status.ts";
import type { Compression } from "./compression.ts";
import { Inbox, type InboxListener, type InboxOwner } from "./inbox.ts";
import { Outbox, type OutboxOwner } from "./outbox.ts";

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
  readonly maxMessageBytes: number;
  readonly compression: Compression | undefined;
  handlerFor(exchange: Exchange): Handler;
}

export interface ExchangeOwner extends Omit<OutboxOwner, "client"> {
  /** The client has reset the stream, or is about to. */
  countReset(): void;
  remove(exchange: Exchange): void;
  destroy(): void;
}

const TIMEOUT = /^(\d{1,8})([HMSmun])$/;
const US_PER_UNIT = { H: 3600e6, M: 60e6, S: 1e6, m: 1e3, u: 1, n: 1e-3 } as const;

function timeoutUsOf(header: string | string[] | undefined): number | undefined {
  if (header === undefined) return undefined;
  const match = TIMEOUT.exec(String(header));
  if (match) return Number(match[1]) * US_PER_UNIT[match[2] as keyof typeof US_PER_UNIT];
  throw new RpcError(
    "INTERNAL",
    `grpc-timeout is ${quote(String(header))}. Give digits and a unit, as in 250m.`,
  );
}

/** One RPC on one HTTP/2 stream. It owns both directions, the deadline, the handler and the calls. */
export class Exchange implements InboxOwner, OutboxOwner, Transport {
  readonly protocol = "GRPC";
  readonly client: Client;
  readonly headers: IncomingHttpHeaders;
  /** Undefined while the access log is off. */
  readonly record: AccessRecord | undefined;
  readonly inbox: Inbox;
  readonly outbox: Outbox;
  /** Its owner's. */
  node: QueueNode<Exchange> | undefined;
  readonly #stream: ServerHttp2Stream;
  readonly #owner: ExchangeOwner;
  readonly #log: Log;
  #handler: Handler | undefined;
  readonly #deadline: Timer | undefined;
  #lastProgress: number | undefined;

  /** Throws if the headers are bad, and has then acquired nothing. */
  constructor(
    stream: ServerHttp2Stream,
    headers: IncomingHttpHeaders,
    setup: ExchangeSetup,
    owner: ExchangeOwner,
    record: AccessRecord | undefined,
  ) {
    const timeoutUs = timeoutUsOf(headers["grpc-timeout"]);
    this.headers = headers;
    this.record = record;
    this.#stream = stream;
    this.#owner = owner;
    this.#log = setup.log;
    this.client = new Client(setup.budget, this);
    this.outbox = new Outbox(stream, setup.compression, this, record);
    this.#handler = setup.handlerFor(this);
    this.inbox = new Inbox(stream, this, setup.maxMessageBytes, this.#handler);
    if (timeoutUs !== undefined) this.#deadline = setup.budget.clock.after(timeoutUs, () => this.#expire());
    stream.on("aborted", () => this.#aborted());
    stream.on("close", () => this.#closed());
  }

  /** Ends the call with an error, after the messages already sent. Work under way is given up. */
  fail(thrown: unknown): void {
    this.logFault(thrown);
    this.outbox.finish(trailersOf(thrown));
    this.#dismissHandler();
  }

  /** For a fault of the server that no model's log has. */
  logFault(thrown: unknown): void {
    const stack =
      thrown instanceof StatusError || thrown instanceof RpcError ? undefined : stackOfFault(thrown);
    if (stack) this.#log.error(`${this.headers[":path"]} failed: ${stack}`);
  }

  dropUpload(reason: StatusError): void {
    this.inbox.abort(reason);
  }

  /** A reset frees nothing if the whole connection is stalled, so the second time that goes. */
  disconnect(reason: StatusError): void {
    const what = this.#stream.destroyed ? "connection" : "stream";
    this.#log.warn(`closing a gRPC ${what} (${this.headers[":path"]}): ${reason.message}`);
    if (this.#stream.destroyed) this.#owner.destroy();
    else if (this.outbox.backlogBytes > 0) this.#reset(constants.NGHTTP2_ENHANCE_YOUR_CALM);
    else this.fail(reason);
  }

  flowChanged(): void {
    this.#handler?.flowChanged?.();
  }

  drain(reason: Error): void {
    this.inbox.end(reason);
    this.#handler?.drain?.();
  }

  /** Cuts the call off if it has been the client's turn since the last check, and the client has done nothing. */
  checkStall(): void {
    const writes = this.outbox.progress;
    const chunks = this.inbox.progress;
    // The two counts get different signs, so that one is never taken for the other.
    const progress = writes ?? (chunks === undefined ? undefined : -1 - chunks);
    const isStalled = progress !== undefined && progress === this.#lastProgress;
    this.#lastProgress = progress;
    if (isStalled) this.#reset();
  }

  wrote(): void {
    this.#owner.wrote();
  }

  disposeAfterFlush(held: Disposable): void {
    this.#owner.disposeAfterFlush(held);
  }

  #expire(): void {
    this.#owner.countReset();
    // A status would have to wait behind the bytes that the client has not read.
    if (this.outbox.backlogBytes > 0) this.#reset();
    else this.fail(new RpcError("DEADLINE_EXCEEDED", "Deadline Exceeded"));
  }

  /** `close` alone would wait for a socket that may never take the reset. */
  #reset(code: number = constants.NGHTTP2_CANCEL): void {
    this.#dismissHandler();
    this.#stream.close(code);
    this.#stream.destroy();
  }

  /** Comes before the "end" that node:http2 makes up for a reset stream, and even if the stream is paused. */
  #aborted(): void {
    if (this.#handler) this.#owner.countReset();
    this.#dismissHandler();
  }

  #closed(): void {
    this.#dismissHandler();
    this.outbox.close(() => this.client.close());
    this.#owner.remove(this);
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
