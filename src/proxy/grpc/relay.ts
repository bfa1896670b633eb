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
import { type GrpcWatcher, STREAM_INFER, type WatchedRpc } from "./watcher.ts";

const { NGHTTP2_CANCEL, NGHTTP2_FLAG_END_STREAM } = constants;

export interface RelayParts {
  readonly upstream: Upstream;
  readonly watcher: GrpcWatcher;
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
  readonly #upstream: Upstream;
  /** Of the one kind of call that a client keeps open with nothing under way. */
  readonly #bounds: MessageBounds | undefined;
  #passed: ClientHttp2Stream | undefined;
  #watched: WatchedRpc | undefined;
  #trailers: Headers | undefined;
  #stopping = false;
  #endedEarly = false;

  constructor(client: ServerHttp2Stream, headers: Headers, { upstream, watcher, connected }: RelayParts) {
    this.#client = client;
    this.#upstream = upstream;
    this.#bounds = headers[":path"] === STREAM_INFER ? new MessageBounds() : undefined;
    client.on("error", () => {}).on("close", () => this.cutOff());
    client.on("wantTrailers", () => this.#guarded(() => client.sendTrailers(this.#lastWord())));
    this.#guarded(() => {
      const own = isSecure(upstream) && { ":scheme": "https", ":authority": upstream.url.host };
      const sent = { ...headers, ...own };
      const passed = connected().request(sent, { endStream: client.endAfterHeaders });
      this.#passed = passed;
      this.#watched = watcher.watch(client, sent);
      this.#relayAnswer(passed);
      client.pipe(passed, { end: false });
      // Node also ends a stream that was reset, which must not pass for the end of the requests.
      client.on("end", () => client.rstCode || client.aborted || passed.end());
      client.on("data", (chunk: Buffer) => {
        this.#bounds?.pass(chunk);
        if (this.#stopping) process.nextTick(() => this.endRequests());
      });
    });
  }

  /** For a shutdown. The upstream answers the stream's requests so far, and the client then hears UNAVAILABLE. */
  endRequests(): void {
    const client = this.#client;
    const passed = this.#passed;
    this.#stopping = true;
    if (!passed || passed.writableEnded || !this.#bounds?.isBetweenMessages || client.readableLength > 0)
      return;
    this.#endedEarly = true;
    this.#stopPassing();
    passed.end();
  }

  /** Harmless once the call has ended. */
  cutOff(): void {
    this.#watched?.ended(undefined);
    if (this.#passed && !this.#passed.closed) this.#passed.close(NGHTTP2_CANCEL);
    this.#passed?.resume(); // Node keeps a stream until it has been read.
  }

  #relayAnswer(passed: ClientHttp2Stream): void {
    const client = this.#client;
    let failure: unknown = "it closed the call";
    passed.on("error", (thrown) => {
      failure = thrown.cause ?? thrown;
    });
    passed.on("response", (_headers, flags, raw?: string[]) =>
      this.#guarded(() => {
        const headers = headersOf(raw ?? []);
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
    });
    passed.on("end", () => {
      if (this.#trailers) this.#end(this.#trailers);
      else if (!passed.closed) this.#end({});
    });
    passed.on("close", () => this.#fail(failure));
  }

  #fail(thrown: unknown): void {
    const cause = `despina record got no answer from ${this.#upstream.url.host}: ${messageOf(thrown)}`;
    this.#end(trailersOf(unavailable(cause)));
  }

  #end(trailers: Headers): void {
    const client = this.#client;
    if (client.writableEnded || client.closed || client.destroyed) return;
    this.#trailers = trailers;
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
