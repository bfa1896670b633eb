import type { ClientHttp2Session } from "node:http2";
import type { Readable } from "node:stream";
import { fromBinary } from "@bufbuild/protobuf";
import { messageOf, quote, StatusError } from "../../base/status.ts";
import { errorResponse } from "../../contract/inference.ts";
import { ModelStreamInferResponseSchema } from "../../generated/grpc_service_pb.ts";
import { STATUS } from "../../grpc/status.ts";
import { InferRequestMessage } from "../../grpc/wire/infer-request.ts";
import type { Answer, Capture } from "../../recording/capture.ts";
import { decodeResponse, FINAL, responseOf } from "../../remote/messages.ts";
import { errorOf } from "../../remote/rpc.ts";
import { flatten, type Payload } from "../../tensor/payload.ts";
import { growthLimit, inTurns } from "../backlog.ts";
import { Lookups } from "../lookups.ts";
import { beginCapture, modelsParameters, type WatchParts } from "../watch.ts";
import { askIsDecoupled, type Headers, SERVICE } from "./ask.ts";
import { MessageTap } from "./messages.ts";
import { type AnswersOnce, Pairing, type StreamResponse } from "./pairing.ts";

const INFER = `${SERVICE}/ModelInfer`;
export const STREAM_INFER = `${SERVICE}/ModelStreamInfer`;
/** The statuses that come from a model, or from a check of the request against it. */
const MODELS_STATUSES: readonly number[] = [STATUS.UNKNOWN, STATUS.INVALID_ARG, STATUS.INTERNAL];

/** Records the two RPCs of inference. */
export class GrpcWatcher {
  readonly #parts: WatchParts;
  readonly #connect: () => ClientHttp2Session;
  readonly #decoupled: Lookups<boolean>;

  constructor(parts: WatchParts, connect: () => ClientHttp2Session) {
    this.#parts = parts;
    this.#connect = connect;
    this.#decoupled = new Lookups(parts.clock);
  }

  watch(requests: Readable, headers: Headers): WatchedRpc | undefined {
    const path = headers[":path"];
    if (path !== INFER && path !== STREAM_INFER) return undefined;
    const answersOnce: AnswersOnce = async (model, version) => {
      const ask = (signal: AbortSignal) => askIsDecoupled(this.#connect(), headers, model, version, signal);
      return (await this.#decoupled.get(model, version, ask)) === false;
    };
    return new WatchedRpc(
      requests,
      headers,
      path === STREAM_INFER ? new Pairing(answersOnce) : undefined,
      this.#parts,
    );
  }
}

/** One call. A stream has a `Pairing`. */
export class WatchedRpc {
  readonly #authorization: string | undefined;
  readonly #pairing: Pairing | undefined;
  readonly #parts: WatchParts;
  readonly #requests: MessageTap;
  #responses: MessageTap | undefined;
  /** Of a unary call. */
  #capture: Capture | undefined;
  #ended = false;

  constructor(requests: Readable, headers: Headers, pairing: Pairing | undefined, parts: WatchParts) {
    this.#authorization = headers.authorization?.toString();
    this.#pairing = pairing;
    this.#parts = parts;
    const lost = (thrown: unknown): void => {
      const reason = thrown ? "unreadable" : "memory";
      parts.recorder.missed(undefined, reason, thrown ? `a gRPC request: ${messageOf(thrown)}` : undefined);
      pairing?.drop(reason);
    };
    const message = (bytes: Payload, atUs: number) => this.#request(bytes, atUs);
    this.#requests = new MessageTap(requests, headers["grpc-encoding"], { message, lost }, parts);
  }

  answered(responses: Readable, headers: Headers): void {
    if (this.#ended) return;
    const lost = (thrown: unknown): void => {
      const reason = thrown ? "unreadable" : "memory";
      const detail = thrown ? `a gRPC response: ${messageOf(thrown)}` : undefined;
      (this.#pairing ?? this.#capture)?.drop(reason, detail);
    };
    const message = (bytes: Payload, atUs: number) => this.#response(bytes, atUs);
    this.#responses = new MessageTap(responses, headers["grpc-encoding"], { message, lost }, this.#parts);
  }

  /** What the client sends from now on is not passed on. */
  requestsEnded(): void {
    this.#requests[Symbol.dispose]();
  }

  /** With no trailers, the client has left. Only the first call counts. */
  ended(trailers: Headers | undefined): void {
    if (this.#ended) return;
    this.#ended = true;
    this.requestsEnded();
    this.#responses?.[Symbol.dispose]();
    const atUs = this.#parts.clock.nowUs();
    const status = trailers ? Number(trailers["grpc-status"]) : STATUS.CANCELLED;
    const cancelled = status === STATUS.CANCELLED || status === STATUS.DEADLINE_EXCEEDED;
    this.#parts.backlog.add(() => {
      this.#pairing?.ended(status === STATUS.OK ? "well" : cancelled ? "cancelled" : "failed", atUs);
      if (MODELS_STATUSES.includes(status)) {
        this.#capture?.respond(
          errorResponse(errorOf(status, String(trailers?.["grpc-message"] ?? ""))),
          atUs,
        );
      } else if (status !== STATUS.OK && !cancelled) this.#capture?.drop("refused");
      this.#capture?.finish(cancelled, atUs);
    });
  }

  async #request(bytes: Payload, arrivedUs: number): Promise<void> {
    const { recorder } = this.#parts;
    const sent = new InferRequestMessage(this.#pairing !== undefined, undefined);
    let capture: Capture | undefined;
    try {
      sent.read(bytes);
      if (recorder.wants(sent.model)) {
        await inTurns(sent.decodeTypedContents(growthLimit()));
        capture = beginCapture(recorder, sent, {
          protocol: "GRPC",
          arrivedUs,
          authorization: this.#authorization,
        });
      }
    } catch (thrown) {
      if (sent.model === "") throw thrown;
      recorder.missed(
        sent.model,
        "unreadable",
        `a gRPC request to ${quote(sent.model)}: ${messageOf(thrown)}`,
      );
    }
    if (this.#pairing) this.#pairing.sent(sent.id, sent.model, sent.version, capture);
    else if (this.#capture) for (const each of [this.#capture, capture]) each?.drop("unpaired");
    else this.#capture = capture;
  }

  async #response(bytes: Payload, atUs: number): Promise<void> {
    if (this.#pairing) await this.#pairing.received(streamResponseOf(flatten(bytes)), atUs);
    else if (this.#capture) {
      const response = decodeResponse(flatten(bytes));
      this.#capture.respond(
        { ...response, parameters: modelsParameters(response.parameters) },
        atUs,
        response.version,
      );
    }
  }
}

/** The answer is read only for a request that is recorded. */
function streamResponseOf(bytes: Buffer): StreamResponse {
  const { errorMessage, inferResponse } = fromBinary(ModelStreamInferResponseSchema, bytes);
  const { id = "", modelName = "", modelVersion = "", parameters = {} } = inferResponse ?? {};
  const flag = parameters[FINAL]?.parameterChoice.value;
  const final = typeof flag === "boolean" ? flag : undefined;
  const answer = (): Answer | undefined => {
    if (errorMessage) return errorResponse(new StatusError("UNKNOWN", errorMessage));
    const response = inferResponse && responseOf(inferResponse);
    const kept = modelsParameters(response?.parameters ?? []);
    const onlyEnds = !response || (final && response.outputs.length === 0 && kept.size === 0);
    return onlyEnds ? undefined : { ...response, parameters: kept };
  };
  return { id, model: modelName, version: modelVersion, final, answer };
}
