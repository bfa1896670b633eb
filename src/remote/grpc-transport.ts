import type { ClientOptions } from "../api/control.ts";
import { onAbort, unlessAborted } from "../base/abort.ts";
import { Deferred } from "../base/deferred.ts";
import { StatusError } from "../base/status.ts";
import { errorResponse } from "../contract/inference.ts";
import { GRPCInferenceService } from "../generated/grpc_service_pb.ts";
import { EMPTY } from "../tensor/payload.ts";
import { Channel, OverLimit, Unreachable } from "./channel.ts";
import { decodeResponse, decodeStreamResponse, encodeRequest, type VersionedResponse } from "./messages.ts";
import { startRpc } from "./rpc.ts";
import type { RemoteCall, Transport } from "./transport.ts";

const METHODS = GRPCInferenceService.method;
/** An error on a stream has neither a status nor headers, so only Despina's words tell of a quota. */
const OVER_QUOTA = /the API key named .* Retry in (\d+) s\.$/;

export class GrpcTransport implements Transport {
  readonly protocol = "gRPC";
  readonly #channel: Channel;

  constructor(authority: string, options: ClientOptions) {
    this.#channel = new Channel(authority, options);
  }

  async probe(abort: AbortSignal): Promise<void> {
    await unlessAborted(abort, this.#channel.open());
    await this.#call(METHODS.serverLive.name, EMPTY, () => {}, abort);
  }

  /** A stream carries this one request, so it ends with its last response. */
  async infer(
    call: RemoteCall,
    respond: (response: VersionedResponse) => void,
    abort: AbortSignal,
  ): Promise<void> {
    const { name } = call.streaming ? METHODS.modelStreamInfer : METHODS.modelInfer;
    const message = (bytes: Buffer): void => {
      const response = call.streaming ? streamResponseOf(bytes) : decodeResponse(bytes);
      if (response) respond(response);
    };
    const error = await this.#call(name, encodeRequest(call, call.outputParameters), message, abort);
    if (error) respond(failure(error));
  }

  async close(): Promise<void> {
    this.#channel.close();
  }

  /** Gives the server's error, if the call ends in one. */
  async #call(
    method: string,
    request: Uint8Array,
    message: (bytes: Buffer) => void,
    abort: AbortSignal,
  ): Promise<StatusError | undefined> {
    const ended = new Deferred<StatusError | undefined>();
    const rpc = startRpc(this.#channel, method, request, { message, end: ended.resolve });
    using _listening = onAbort(abort, () => rpc.cancel());
    const error = await ended.promise;
    abort.throwIfAborted();
    if (error instanceof Unreachable) throw error;
    return error;
  }
}

/** A model may go on after an error. */
function streamResponseOf(bytes: Buffer): VersionedResponse | undefined {
  try {
    return decodeStreamResponse(bytes);
  } catch (thrown) {
    if (!(thrown instanceof StatusError)) throw thrown;
    const secs = OVER_QUOTA.exec(thrown.message)?.[1];
    return failure(secs ? new OverLimit(thrown.code, thrown.message, Number(secs) * 1000) : thrown);
  }
}

function failure(error: StatusError): VersionedResponse {
  return { ...errorResponse(error), version: "" };
}
