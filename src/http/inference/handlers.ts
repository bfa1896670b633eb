import { invalid, quote } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import type { Service } from "../../service/api.ts";
import { JsonReader } from "../../tensor/json/reader.ts";
import { utf8Of } from "../../tensor/json/text.ts";
import { type Payload, slice } from "../../tensor/payload.ts";
import type { PathParams, RouteHandler } from "../routes/route.ts";
import type { Exchange } from "../transport/exchange.ts";
import { Allowance } from "./allowance.ts";
import { EventStream } from "./event-stream.ts";
import { readGenerateRequest } from "./generate-request.ts";
import { BinaryData } from "./infer-input.ts";
import { type AskedInference, type ParsedBody, readInferRequest } from "./infer-request.ts";
import { rawRequest } from "./raw-request.ts";
import { JSON_LENGTH_HEADER, sendGenerateResponse, sendInferResponse } from "./responses.ts";
import { type Relay, SingleAnswer } from "./single-answer.ts";
import { type SubmitParts, submit } from "./submit.ts";
import { withModel } from "./with-model.ts";

export interface InferenceOptions extends Pick<SubmitParts, "forwardPattern"> {
  /** Of a body as sent, as inflated, and of the tensors that its JSON becomes. */
  readonly maxInputBytes: number;
}

const JSON_LENGTH_KEY = JSON_LENGTH_HEADER.toLowerCase();

/** The routes that run a model. */
export class Inference {
  readonly #service: Service;
  readonly #parts: SubmitParts;
  readonly #maxInputBytes: number;

  constructor(service: Service, options: InferenceOptions) {
    this.#service = service;
    this.#parts = { service, forwardPattern: options.forwardPattern };
    this.#maxInputBytes = options.maxInputBytes;
  }

  readonly infer: RouteHandler = (exchange, params, body) => {
    const steps = this.#infer(exchange, params, body);
    // A raw body is read by the model's description. Any other request waits for a load in the service.
    const needsModel = this.#service.onDemand && Number(exchange.request.headers[JSON_LENGTH_KEY]) === 0;
    exchange.run(needsModel ? withModel(this.#service, exchange, params.name, steps) : steps);
  };

  readonly generate: RouteHandler = (exchange, params, body) =>
    exchange.run(
      this.#generate(exchange, params, body, (id) => new SingleAnswer(exchange, id, sendGenerateResponse)),
    );

  readonly generateStream: RouteHandler = (exchange, params, body) =>
    exchange.run(this.#generate(exchange, params, body, (id) => new EventStream(exchange, id)));

  *#infer(exchange: Exchange, params: PathParams, body: Payload): Steps<void> {
    const service = this.#service;
    const { name, version } = params;
    let asked: AskedInference;
    try {
      const jsonBytes = declaredJsonBytes(exchange, body);
      if (jsonBytes === 0) {
        const batched = service.modelConfig(name, version).maxBatchSize > 0;
        asked = rawRequest(service.modelMetadata(name, version), batched, body);
      } else {
        const json = jsonBytes === undefined ? body : slice(body, 0, jsonBytes);
        const allowance = new Allowance(exchange, json.length, this.#maxInputBytes);
        const reader = new JsonReader(yield* utf8Of(json));
        asked = yield* readInferRequest(reader, new BinaryData(body, json.length), allowance);
      }
    } catch (thrown) {
      // A model that is not there is the first thing to put right. None is loaded for a malformed request.
      if (!service.onDemand?.mustLoad(name)) service.modelMetadata(name, version);
      throw thrown;
    }
    this.#submit(exchange, params, asked, false, inferAnswer(exchange, asked));
  }

  #generate(
    exchange: Exchange,
    params: PathParams,
    body: Payload,
    relayFor: (id: string) => Relay,
  ): Steps<void> {
    return withModel(
      this.#service,
      exchange,
      params.name,
      this.#generateNow(exchange, params, body, relayFor),
    );
  }

  *#generateNow(
    exchange: Exchange,
    params: PathParams,
    body: Payload,
    relayFor: (id: string) => Relay,
  ): Steps<void> {
    const { inputs } = this.#service.modelMetadata(params.name, params.version);
    const allowance = new Allowance(exchange, body.length, this.#maxInputBytes);
    const asked = yield* readGenerateRequest(new JsonReader(yield* utf8Of(body)), inputs, allowance);
    this.#submit(exchange, params, asked, true, relayFor(asked.id));
  }

  #submit(exchange: Exchange, params: PathParams, asked: ParsedBody, streaming: boolean, relay: Relay): void {
    relay.started(submit(this.#parts, exchange, params, asked, streaming, relay));
  }
}

function inferAnswer(exchange: Exchange, { id, binaryOutputs }: AskedInference): Relay {
  return new SingleAnswer(exchange, id, (_, answer) => sendInferResponse(exchange, answer, binaryOutputs));
}

function declaredJsonBytes({ request }: Exchange, body: Payload): number | undefined {
  const declared = request.headers[JSON_LENGTH_KEY]?.toString();
  if (declared === undefined) return undefined;
  if (/^\d+$/.test(declared) && Number(declared) <= body.length) return Number(declared);
  throw invalid(
    `inference header size should be in range (0, ${body.length}), got: ${quote(declared)}. ` +
      `Set ${JSON_LENGTH_HEADER} to the length of the JSON in bytes.`,
  );
}
