import { invalid, quote } from "../../base/status.ts";
import type { Service } from "../../service/api.ts";
import { JsonReader } from "../../tensor/json/reader.ts";
import type { Steps } from "../../tensor/json/steps.ts";
import { utf8Of } from "../../tensor/json/text.ts";
import { type Payload, slice } from "../../tensor/payload.ts";
import type { Place, RouteHandler } from "../routes/route.ts";
import type { Exchange } from "../transport/exchange.ts";
import { Allowance } from "./allowance.ts";
import { EventStream } from "./event-stream.ts";
import { readGenerateRequest } from "./generate-request.ts";
import { BinaryData } from "./infer-input.ts";
import { type Asked, type AskedInference, readInferRequest } from "./infer-request.ts";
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

  readonly infer: RouteHandler = (exchange, place, body) => {
    const steps = this.#infer(exchange, place, body);
    // A raw body is read by the model's description. Any other request waits for a load in the service.
    const needsModel = this.#service.onDemand && Number(exchange.request.headers[JSON_LENGTH_KEY]) === 0;
    exchange.run(needsModel ? withModel(this.#service, exchange, place.name, steps) : steps);
  };

  readonly generate: RouteHandler = (exchange, place, body) =>
    exchange.run(
      this.#generate(exchange, place, body, (id) => new SingleAnswer(exchange, id, sendGenerateResponse)),
    );

  readonly generateStream: RouteHandler = (exchange, place, body) =>
    exchange.run(this.#generate(exchange, place, body, (id) => new EventStream(exchange, id)));

  *#infer(exchange: Exchange, place: Place, body: Payload): Steps<void> {
    const service = this.#service;
    const { name, version } = place;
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
    this.#submit(exchange, place, asked, false, inferAnswer(exchange, asked));
  }

  #generate(exchange: Exchange, place: Place, body: Payload, relayFor: (id: string) => Relay): Steps<void> {
    return withModel(this.#service, exchange, place.name, this.#generateNow(exchange, place, body, relayFor));
  }

  *#generateNow(
    exchange: Exchange,
    place: Place,
    body: Payload,
    relayFor: (id: string) => Relay,
  ): Steps<void> {
    const { inputs } = this.#service.modelMetadata(place.name, place.version);
    const allowance = new Allowance(exchange, body.length, this.#maxInputBytes);
    const asked = yield* readGenerateRequest(new JsonReader(yield* utf8Of(body)), inputs, allowance);
    this.#submit(exchange, place, asked, true, relayFor(asked.id));
  }

  #submit(exchange: Exchange, place: Place, asked: Asked, streaming: boolean, relay: Relay): void {
    relay.started(submit(this.#parts, exchange, place, asked, streaming, relay));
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
