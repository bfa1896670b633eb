import { invalid, quote } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { discard, type Responder, sizeOf } from "../../contract/inference.ts";
import type { DeliveredOutput, ModelDescription, Service } from "../../service/api.ts";
import type { Allocator } from "../../tensor/json/read-tensor.ts";
import { JsonReader } from "../../tensor/json/reader.ts";
import { utf8Of } from "../../tensor/json/text.ts";
import { type Payload, slice } from "../../tensor/payload.ts";
import type { PathParams, RouteHandler } from "../routes/route.ts";
import { bodyKind } from "../transport/body-kind.ts";
import type { Exchange } from "../transport/exchange.ts";
import { readForm } from "../transport/form.ts";
import { tooLarge } from "../transport/status.ts";
import { EventStream } from "./event-stream.ts";
import { type Framing, HEADER_FRAMING } from "./framing.ts";
import { readGenerateRequest } from "./generate-request.ts";
import { BinaryData, type InferBody, type ParsedBody, readInferRequest } from "./infer-request.ts";
import { rawRequest } from "./raw-request.ts";
import { type DeliveredResponse, sendGenerateResponse, sendInferResponse } from "./responses.ts";
import { fileRequest, formRequest, takesFile } from "./upload-request.ts";

export interface InferenceOptions {
  /** Headers whose names match reach the model as parameters. */
  readonly forwardPattern: RegExp | undefined;
  /** Of a body as sent, as inflated, and of the tensors that its JSON becomes. */
  readonly maxInputBytes: number;
  /** On OpenAI's routes, it stands between the name of a model and that of its adapter. */
  readonly loraSeparator?: string | undefined;
}

type ModelPath = Pick<PathParams, "name" | "version">;

/** A smaller response is encoded before anything else happens, and counted then. */
const COUNTED_FROM_BYTES = 16 * 1024;
/** About how much larger a tensor is as JSON. */
const JSON_GROWTH = 3;
const NOT_ONE =
  "generate expects model to produce exactly 1 response, use generate stream for model that generates " +
  "various number of responses";

/** The routes that run a model. */
export class InferenceRoutes {
  readonly #service: Service;
  readonly #options: InferenceOptions;
  readonly #framing: Framing;

  constructor(service: Service, options: InferenceOptions, framing: Framing = HEADER_FRAMING) {
    this.#service = service;
    this.#options = options;
    this.#framing = framing;
  }

  readonly infer: RouteHandler = (exchange, params, body) =>
    exchange.run(this.#infer(exchange, params, body));

  readonly generate: RouteHandler = (exchange, params, body) =>
    this.#generate(exchange, params, body, (id) =>
      oneResponse(exchange, JSON_GROWTH, (response) => sendGenerateResponse(exchange, id, response)),
    );

  readonly generateStream: RouteHandler = (exchange, params, body) =>
    this.#generate(exchange, params, body, (id) => new EventStream(exchange, id));

  /** For a request that is read by its model's description. What `use` throws becomes the answer. */
  withModel(exchange: Exchange, { name, version }: ModelPath, use: (model: ModelDescription) => void): void {
    this.#service.withModel(exchange.call, name, version, use, (refusal) => exchange.fail(refusal));
  }

  submit(
    exchange: Exchange,
    { name: model, version }: ModelPath,
    { id, inputs, outputs, parameters }: ParsedBody,
    streaming: boolean,
    responder: Responder<DeliveredOutput>,
  ): void {
    const { forwardPattern } = this.#options;
    const forwarded = forwardPattern && matchingHeaders(exchange.request.rawHeaders, forwardPattern);
    const request = { model, version, id, inputs, outputs, parameters, forwarded, streaming };
    this.#service.infer(exchange.call, request, responder);
  }

  *#infer(exchange: Exchange, params: PathParams, body: Payload): Steps<void> {
    let parsed: InferBody;
    try {
      const jsonBytes = this.#framing.jsonBytes(exchange.headers, body.length);
      if (jsonBytes === 0) {
        this.withModel(exchange, params, (model) =>
          this.#submitInfer(exchange, params, rawRequest(model, body)),
        );
        return;
      }
      const json = jsonBytes === undefined ? body : slice(body, 0, jsonBytes);
      const reader = new JsonReader(yield* utf8Of(json));
      parsed = yield* readInferRequest(reader, new BinaryData(body, json.length), this.allocator(exchange));
    } catch (thrown) {
      // A model that is not there is the first thing to put right. None is loaded for a malformed request.
      this.#service.checkExists(params.name, params.version);
      throw thrown;
    }
    this.#submitInfer(exchange, params, parsed);
  }

  #submitInfer(exchange: Exchange, params: PathParams, parsed: InferBody): void {
    const { id, binaryOutputs } = parsed;
    const send = (response: DeliveredResponse): Steps<void> =>
      sendInferResponse(exchange, id, response, binaryOutputs, this.#framing);
    this.submit(
      exchange,
      params,
      parsed,
      false,
      oneResponse(exchange, binaryOutputs ? 1 : JSON_GROWTH, send),
    );
  }

  #generate(
    exchange: Exchange,
    params: PathParams,
    body: Payload,
    responderFor: (id: string) => Responder<DeliveredOutput>,
  ): void {
    const submit = (parsed: ParsedBody): void =>
      this.submit(exchange, params, parsed, true, responderFor(parsed.id));
    const allocator = this.allocator(exchange);
    function* read(model: ModelDescription): Steps<void> {
      const kind = bodyKind(exchange, body);
      if (kind === "form") submit(yield* formRequest(model, yield* readForm(exchange, body), allocator));
      else if (kind === "file" && takesFile(model)) submit(fileRequest(model, body));
      else submit(yield* readGenerateRequest(new JsonReader(yield* utf8Of(body)), model.inputs, allocator));
    }
    this.withModel(exchange, params, (model) => exchange.run(read(model)));
  }

  /** Bounds the tensors that one request's text turns into, which can be four times its size. */
  allocator({ call }: Exchange): Allocator {
    const { maxInputBytes } = this.#options;
    let total = 0;
    return {
      allocate: (name, bytes) => {
        total += bytes;
        if (total > maxInputBytes)
          throw tooLarge(`With input ${quote(name)}, the byte_size of the tensors (${total})`, maxInputBytes);
        call.growTo(total);
        return Buffer.allocUnsafe(bytes);
      },
    };
  }
}

/** Waits for the end of a call that must have exactly one response. `growth` is what encoding does to its size. */
function oneResponse(
  exchange: Exchange,
  growth: number,
  send: (response: DeliveredResponse) => Steps<void>,
): Responder<DeliveredOutput> {
  let kept: DeliveredResponse | undefined;
  return {
    respond(response, final) {
      if (response && (response.error || kept)) {
        discard(response);
        exchange.fail(response.error ?? invalid(NOT_ONE));
      } else if (response) {
        kept = response;
        exchange.lease = response.lease;
      }
      if (!final || !exchange.open) return;
      if (!kept) return exchange.fail(invalid(NOT_ONE));
      const bytes = sizeOf(kept);
      if (bytes >= COUNTED_FROM_BYTES) exchange.encoding(bytes * growth);
      exchange.run(send(kept));
    },
  };
}

/** Names keep the case in which they were sent. */
function matchingHeaders(raw: readonly string[], pattern: RegExp): [string, string][] {
  const matching: [string, string][] = [];
  for (let at = 0; at < raw.length; at += 2) {
    const name = raw[at] as string;
    // Node reads a header as Latin-1, but text that is not ASCII is UTF-8 in practice.
    if (name.search(pattern) >= 0) matching.push([name, Buffer.from(raw[at + 1] ?? "", "latin1").toString()]);
  }
  return matching;
}
