import type { ClientOptions } from "../api/control.ts";
import { onAbort, withDeadline } from "../base/abort.ts";
import { systemClock, US_PER_SECOND } from "../base/clock.ts";
import { invalid, messageOf, StatusError } from "../base/status.ts";
import { errorResponse, sizeOf } from "../contract/inference.ts";
import type { RecordedResponse } from "../recording/record.ts";
import { type Address, type Protocol, parseAddress } from "./address.ts";
import { Unreachable } from "./channel.ts";
import { GrpcTransport } from "./grpc-transport.ts";
import { HttpTransport } from "./http-transport.ts";
import type { VersionedResponse } from "./messages.ts";
import { MAX_ANSWER_BYTES, type RemoteCall, type Transport } from "./transport.ts";

const PROBE_SECS = 20;

export interface Answer {
  /** With the server's errors among them. */
  readonly responses: readonly RecordedResponse[];
  /** Empty if the server did not say. */
  readonly version: string;
  readonly durationUs: number;
}

export interface CallLimits {
  readonly timeoutSecs: number;
  /** Cancels a stream after so many. */
  readonly maxResponses?: number | undefined;
  readonly abort?: AbortSignal | undefined;
}

export class DeadlinePassed extends StatusError {}

/** A client of any KServe v2 server, in whichever protocol its port speaks. Only gRPC has streams. */
export class RemoteServer implements AsyncDisposable {
  readonly address: Address;
  readonly #transport: Transport;

  private constructor(address: Address, transport: Transport) {
    this.address = address;
    this.#transport = transport;
  }

  /** TLS is on if the URL's scheme or the options say so. It never falls back to plain text. */
  static async connect(url: string, given: ClientOptions = {}): Promise<RemoteServer> {
    const address = parseAddress(url);
    if (address.tls === false && given.tls)
      throw invalid("a certificate is given, but the URL has no TLS. Use https:// or grpcs://.");
    const options = address.tls ? { tls: {}, ...given } : given;
    const http = (): Transport => new HttpTransport(address, options);
    const grpc = (): Transport => new GrpcTransport(address.authority, options);
    const order = address.protocol === "HTTP" ? [http, grpc] : [grpc, http];
    const reasons: string[] = [];
    // gRPC has no place for a path, and without it the calls might reach another server.
    for (const open of address.pathPrefix ? [http] : order) {
      const transport = open();
      try {
        await withinSecs(PROBE_SECS, undefined, (stop) => transport.probe(stop));
        return new RemoteServer(address, transport);
      } catch (error) {
        await transport.close();
        reasons.push(
          `${transport.protocol}: ${messageOf(error).replace(/^no answer from \S+ |\.( Check .*)?$/g, "")}`,
        );
      }
    }
    const remedy = options.tls
      ? "that it uses TLS, and that its certificate is trusted"
      : "and, if it uses TLS, write https:// or grpcs://";
    throw new Unreachable(
      "UNAVAILABLE",
      `no KServe v2 server answers at ${address.authority}${address.pathPrefix} (${reasons.join("; ")}). ` +
        `Check that it runs, that this is its HTTP or gRPC port, ${remedy}.`,
    );
  }

  get protocol(): Protocol {
    return this.#transport.protocol;
  }

  /** Throws `Unreachable`, `DeadlinePassed`, or the reason of an abort. */
  async infer(call: RemoteCall, { timeoutSecs, maxResponses, abort }: CallLimits): Promise<Answer> {
    const startUs = systemClock.nowUs();
    const responses: RecordedResponse[] = [];
    const enough = new AbortController();
    let version = "";
    let bytes = 0;
    const respond = (given: VersionedResponse): void => {
      bytes += sizeOf(given);
      const fits = bytes <= MAX_ANSWER_BYTES;
      const { outputs, parameters, error } = fits
        ? given
        : errorResponse(invalid("the answer is over 1 GiB"));
      responses.push({ afterUs: systemClock.nowUs() - startUs, outputs, parameters, error });
      version ||= given.version;
      if (!fits || responses.length === maxResponses) enough.abort();
    };
    await withinSecs(timeoutSecs, abort, async (stop) => {
      using _listening = onAbort(stop, (reason) => enough.abort(reason));
      await this.#transport.infer(call, respond, enough.signal).catch((error: unknown) => {
        if (stop.aborted || !enough.signal.aborted) throw error;
      });
    });
    return { responses, version, durationUs: systemClock.nowUs() - startUs };
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#transport.close();
  }
}

function withinSecs(
  secs: number,
  abort: AbortSignal | undefined,
  job: (stop: AbortSignal) => Promise<void>,
): Promise<void> {
  const late = (): Error => new DeadlinePassed("UNAVAILABLE", `no answer within ${secs} s`);
  return withDeadline(systemClock, secs * US_PER_SECOND, late, abort ?? new AbortController().signal, job);
}
