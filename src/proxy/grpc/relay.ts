import {
  type ClientHttp2Session,
  type ClientHttp2Stream,
  constants,
  type ServerHttp2Stream,
} from "node:http2";
import { messageOf, unavailable } from "../../base/status.ts";
import { OK, shuttingDown, trailersOf } from "../../grpc/status.ts";
import { isSecure, type Upstream } from "../upstream.ts";
import type { Headers } from "./ask.ts";
import { MessageBounds } from "./messages.ts";
import type { Unanswered } from "./unanswered.ts";
import { type GrpcWatcher, STREAM_INFER, type WatchedRpc } from "./watcher.ts";

const { NGHTTP2_CANCEL, NGHTTP2_FLAG_END_STREAM, NGHTTP2_REFUSED_STREAM } = constants;
const MAX_TRIES = 5;

export interface RelayParts {
  readonly upstream: Upstream;
  readonly watcher: GrpcWatcher;
  readonly unanswered: Unanswered;
  connected(): ClientHttp2Session;
}

/** Node's own form joins the values of a repeated name, which gRPC keeps apart. */
export function headersOf(raw: readonly string[]): Headers {
  const headers: Record<string, string | string[]> = Object.create(null);
  for (let at = 0; at < raw.length; at += 2) {
    const [name, value] = [raw[at] as string, raw[at + 1] as string];
    const earlier = headers[name];
    headers[name] = earlier === undefined ? value : [earlier, value].flat();
  }
  return headers;
}

/** One call of a client, and the call to the upstream that stands for it. */
export class RelayedCall {
  readonly #client: ServerHttp2Stream;
  readonly #headers: Headers;
  readonly #parts: RelayParts;
  /** Of the one kind of call that a client keeps open with nothing under way. */
  readonly #bounds: MessageBounds | undefined;
  #passed: ClientHttp2Stream | undefined;
  #watched: WatchedRpc | undefined;
  #trailers: Headers | undefined;
  #tries = 0;
  #hasSentAll = false;
  #stopping = false;
  #endedEarly = false;

  constructor(client: ServerHttp2Stream, headers: Headers, parts: RelayParts) {
    const { upstream, watcher, unanswered } = parts;
    const own = isSecure(upstream) && { ":scheme": "https", ":authority": upstream.url.host };
    this.#client = client;
    this.#headers = { ...headers, ...own };
    this.#parts = parts;
    this.#bounds = headers[":path"] === STREAM_INFER ? new MessageBounds() : undefined;
    client.on("error", () => {}).on("close", () => this.cutOff());
    client.on("wantTrailers", () => this.#guarded(() => client.sendTrailers(this.#lastWord())));
    this.#guarded(() => {
      this.#pass([]);
      unanswered.begin(this);
      this.#watched = watcher.watch(client, this.#headers);
      // Node also ends a stream that was reset, which must not pass for the end of the requests.
      client.on("end", () => client.rstCode || client.aborted || this.#sentAll());
      client.on("data", (chunk: Buffer) => {
        if (this.#hasSentAll) return;
        unanswered.add(this, chunk);
        this.#bounds?.pass(chunk);
        if (this.#stopping) process.nextTick(() => this.endRequests());
      });
    });
  }

  /** For a shutdown. The upstream answers the stream's requests so far, and the client then hears UNAVAILABLE. */
  endRequests(): void {
    const client = this.#client;
    this.#stopping = true;
    if (this.#hasSentAll || client.writableEnded) return;
    if (!this.#bounds?.isBetweenMessages || client.readableLength > 0) return;
    this.#endedEarly = true;
    this.#stopPassing();
    this.#sentAll();
  }

  /** Harmless once the call has ended. */
  cutOff(): void {
    this.#parts.unanswered.forget(this);
    this.#watched?.ended(undefined);
    if (this.#passed && !this.#passed.closed) this.#passed.close(NGHTTP2_CANCEL);
    this.#passed?.resume(); // Node keeps a stream until it has been read.
  }

  /** Opens the call to the upstream. `sent` is what an earlier try has taken from the client. */
  #pass(sent: readonly Buffer[]): void {
    const client = this.#client;
    const session = this.#parts.connected();
    const passed = session.request(this.#headers, { endStream: client.endAfterHeaders });
    this.#tries += 1;
    this.#passed = passed;
    this.#relayAnswer(passed, session);
    for (const piece of sent) passed.write(piece);
    if (this.#hasSentAll) passed.end();
    else client.unpipe().pipe(passed, { end: false });
  }

  #sentAll(): void {
    this.#hasSentAll = true;
    this.#passed?.end();
  }

  #relayAnswer(passed: ClientHttp2Stream, session: ClientHttp2Session): void {
    const client = this.#client;
    let failure: unknown = "it closed the call";
    passed.on("error", (thrown) => {
      failure = thrown.cause ?? thrown;
    });
    passed.on("response", (_headers, flags, raw?: string[]) =>
      this.#guarded(() => {
        const headers = headersOf(raw ?? []);
        this.#parts.unanswered.forget(this);
        if (flags & NGHTTP2_FLAG_END_STREAM) {
          this.#trailers = headers;
          passed.resume();
          return;
        }
        if (client.closed) return;
        client.respond(headers, { waitForTrailers: true, sendDate: false } as object);
        this.#watched?.answered(passed, headers);
        passed.pipe(client, { end: false });
      }),
    );
    passed.on("trailers", (_trailers, _flags, raw?: string[]) => {
      this.#trailers = headersOf(raw ?? []);
      // The upstream may leave now, and Node would drop what a slow client has yet to take. That is one window at most.
      while (passed.read() !== null);
    });
    passed.on("end", () => {
      if (this.#trailers) this.#end(this.#trailers);
      else if (!passed.closed) this.#end({});
    });
    passed.on("close", () => {
      if (client.writableEnded || client.closed) return;
      const { rstCode } = passed;
      // An upstream that retires a connection refuses the calls that cross its notice, and has run none of them.
      const mayRetry = rstCode === NGHTTP2_REFUSED_STREAM && this.#tries < MAX_TRIES;
      const sent = mayRetry ? this.#parts.unanswered.sentBy(this) : undefined;
      if (sent) this.#guarded(() => this.#pass(sent));
      else if (!rstCode || rstCode === NGHTTP2_REFUSED_STREAM || session.destroyed) this.#fail(failure);
      else {
        // A client tells a passed deadline from an overload by the code.
        this.#stopPassing();
        client.close(rstCode);
      }
    });
  }

  #fail(thrown: unknown): void {
    const cause = `despina record got no answer from ${this.#parts.upstream.url.host}: ${messageOf(thrown)}`;
    this.#end(trailersOf(unavailable(cause)));
  }

  #end(trailers: Headers): void {
    const client = this.#client;
    if (client.writableEnded || client.closed || client.destroyed) return;
    this.#trailers = trailers;
    this.#parts.unanswered.forget(this);
    this.#watched?.ended(trailers);
    this.#stopPassing();
    try {
      if (client.headersSent) client.end();
      else {
        const headers = { ":status": 200, "content-type": "application/grpc", ...this.#lastWord() };
        client.respond(headers, { endStream: true, sendDate: false } as object);
      }
    } catch (thrown) {
      client.destroy(thrown as Error);
    }
  }

  #lastWord(): Headers {
    const trailers = this.#trailers ?? {};
    const hidesRequests = this.#endedEarly && trailers["grpc-status"] === OK["grpc-status"];
    return hidesRequests ? { ...trailers, ...trailersOf(shuttingDown()) } : trailers;
  }

  #stopPassing(): void {
    this.#watched?.requestsEnded();
    this.#client.unpipe().resume();
  }

  /** Node throws for headers that it will not send. */
  #guarded(action: () => void): void {
    try {
      action();
    } catch (thrown) {
      if (this.#client.writableEnded) this.#client.destroy(thrown as Error);
      else this.#fail(thrown);
    }
  }
}
