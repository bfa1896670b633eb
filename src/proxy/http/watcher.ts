import { once } from "node:events";
import type { IncomingMessage, ClientRequest as OutgoingRequest, RequestOptions } from "node:http";
import { addAbortSignal } from "node:stream";
import { messageOf, quote } from "../../base/status.ts";
import { errorResponse } from "../../contract/inference.ts";
import { HEADER_FRAMING } from "../../http/inference/framing.ts";
import { readGenerateRequest } from "../../http/inference/generate-request.ts";
import { BinaryData, type ParsedBody, readInferRequest } from "../../http/inference/infer-request.ts";
import type { Capture } from "../../recording/capture.ts";
import { readResponse } from "../../remote/http-messages.ts";
import { errorOfStatus } from "../../remote/http-transport.ts";
import { JsonReader } from "../../tensor/json/reader.ts";
import { utf8Of } from "../../tensor/json/text.ts";
import { flatten, type Payload, slice } from "../../tensor/payload.ts";
import { boundedAllocator, growthLimit, inTurns } from "../backlog.ts";
import { Lookups } from "../lookups.ts";
import { beginCapture, modelsParameters, type WatchParts } from "../watch.ts";
import { KeptBody } from "./body.ts";
import { eventsOf, type ModelTensors, readGenerated, tensorsOf } from "./generate.ts";

/** A gateway may put a prefix before it. */
const ROUTE =
  /^(?<base>[^?]*\/v2\/models\/(?<name>[^/?]+)(?:\/versions\/(?<version>\d+))?)\/(?<verb>infer|generate|generate_stream)(?:$|\?)/;
/** The statuses that come from a model, or from a check of the request against it. */
const MODELS_STATUSES = [200, 400, 422, 500];
/** A question of the proxy's own has the client's credentials, but none of these. */
const OF_THE_BODY = /^(content-|accept|transfer-encoding|trailer|expect|connection|inference-header)/;

export type Send = (options: RequestOptions) => OutgoingRequest;

interface Route {
  /** The path of the model's metadata. */
  readonly base: string;
  readonly model: string;
  readonly version: string;
  readonly verb: string;
}

/** Records the requests to the routes of inference. */
export class HttpWatcher {
  readonly #parts: WatchParts;
  readonly #send: Send;
  readonly #host: string | undefined;
  readonly #tensors: Lookups<ModelTensors>;

  /** `host` takes the place of the client's. */
  constructor(parts: WatchParts, send: Send, host: string | undefined) {
    this.#parts = parts;
    this.#send = send;
    this.#host = host;
    this.#tensors = new Lookups(parts.clock);
  }

  watch(request: IncomingMessage): WatchedExchange | undefined {
    const route = request.method === "POST" ? routeOf(request.url ?? "") : undefined;
    if (!route || !this.#parts.recorder.covers(route.model)) return undefined;
    const tensors = () =>
      this.#tensors.get(route.model, route.version, (signal) => this.#ask(request, route, signal));
    return new WatchedExchange(request, route, tensors, this.#parts);
  }

  async #ask(
    { headers: given }: IncomingMessage,
    { base }: Route,
    signal: AbortSignal,
  ): Promise<ModelTensors> {
    const headers = Object.fromEntries(Object.entries(given).filter(([name]) => !OF_THE_BODY.test(name)));
    if (this.#host) headers.host = this.#host;
    const asked = this.#send({ path: base, headers, signal }).on("error", () => {});
    const [answer] = await once(asked.end(), "response");
    const grow = growthLimit();
    const pieces: Buffer[] = [];
    for await (const piece of addAbortSignal(signal, answer as IncomingMessage)) {
      grow(piece.length);
      pieces.push(piece);
    }
    return tensorsOf(JSON.parse(Buffer.concat(pieces).toString()));
  }
}

function routeOf(url: string): Route | undefined {
  const { base = "", name, version = "", verb = "" } = ROUTE.exec(url)?.groups ?? {};
  try {
    return name === undefined ? undefined : { base, model: decodeURIComponent(name), version, verb };
  } catch {
    return undefined; // No server has a model of that name.
  }
}

/** One request and its answer. */
export class WatchedExchange {
  readonly #route: Route;
  readonly #lookUp: () => Promise<ModelTensors | undefined>;
  readonly #parts: WatchParts;
  readonly #request: KeptBody;
  #answer: KeptBody | undefined;
  #tensors: ModelTensors | undefined;
  #capture: Capture | undefined;
  #state: "arriving" | "arrived" | "not taken" | "ended" = "arriving";

  constructor(
    request: IncomingMessage,
    route: Route,
    lookUp: () => Promise<ModelTensors | undefined>,
    parts: WatchParts,
  ) {
    const { backlog, clock, recorder } = parts;
    const arrivedUs = clock.nowUs();
    this.#route = route;
    this.#lookUp = lookUp;
    this.#parts = parts;
    this.#request = new KeptBody(request, backlog, clock.nowUs);
    request.on("end", () => {
      if (this.#state !== "arriving") return;
      this.#state = "arrived";
      backlog.add(async () => {
        try {
          if (recorder.wants(route.model)) await this.#begin(arrivedUs);
        } catch (thrown) {
          recorder.missed(route.model, "unreadable", this.#describe(thrown));
        }
        this.#request.release();
        if (this.#capture) return;
        if (this.#state === "arrived") this.#state = "not taken";
        this.#answer?.release();
      });
    });
  }

  answered(answer: IncomingMessage): void {
    const { backlog, clock } = this.#parts;
    if (this.#state !== "not taken") this.#answer = new KeptBody(answer, backlog, clock.nowUs);
  }

  /** Once, last. `failed` says that the upstream broke off. */
  ended(failed: boolean): void {
    const { backlog, clock, recorder } = this.#parts;
    const atUs = clock.nowUs();
    const arrived = this.#state !== "arriving";
    const whole = this.#answer?.isWhole ?? false;
    this.#state = "ended";
    backlog.add(async () => {
      try {
        if (!arrived) recorder.tally.leftOut("refused");
        if (failed) this.#capture?.drop("refused");
        else if (this.#capture) await this.#finish(this.#capture, whole, atUs);
      } catch (thrown) {
        this.#capture?.drop("unreadable", this.#describe(thrown));
      }
      this.#request.release();
      this.#answer?.release();
    });
  }

  async #begin(arrivedUs: number): Promise<void> {
    const { recorder } = this.#parts;
    const { model, version, verb } = this.#route;
    if (!this.#request.fits) return recorder.missed(model, "memory");
    const parsed = await this.#parse(await this.#request.inflated());
    const sent = { ...parsed, model, version, forwarded: undefined, streaming: verb !== "infer" };
    const { authorization } = this.#request.headers;
    this.#capture = beginCapture(recorder, sent, { protocol: "HTTP", arrivedUs, authorization });
  }

  async #parse(body: Payload): Promise<ParsedBody> {
    if (this.#route.verb === "infer") {
      return await inTurns(readInferRequest(...(await framed(this.#request, body)), boundedAllocator()));
    }
    this.#tensors = await this.#lookUp();
    if (!this.#tensors) throw new Error("the upstream does not give the model's metadata");
    const reader = new JsonReader(await inTurns(utf8Of(body)));
    return await inTurns(readGenerateRequest(reader, this.#tensors.inputs, boundedAllocator()));
  }

  async #finish(capture: Capture, whole: boolean, atUs: number): Promise<void> {
    const answer = this.#answer;
    const status = answer?.message.statusCode ?? 200;
    if (!MODELS_STATUSES.includes(status)) return capture.drop("refused");
    if (answer && !answer.fits) return capture.drop("memory");
    const isStream = answer?.headers["content-type"]?.startsWith("text/event-stream") ?? false;
    const tensors = this.#tensors;
    if (answer && isStream && tensors && (whole || !answer.isEncoded)) {
      let piece = 0;
      for (const { data, end } of eventsOf(flatten(await answer.inflated()))) {
        while (end > (answer.times[piece]?.end ?? end)) piece += 1;
        const event = await inTurns(readGenerated(data, tensors));
        capture.respond(
          event,
          (answer.isEncoded ? undefined : answer.times[piece]?.atUs) ?? atUs,
          event.version,
        );
      }
    } else if (answer && whole) {
      const body = await answer.inflated();
      if (status !== 200) capture.respond(errorResponse(errorOfStatus(status, flatten(body))), atUs);
      else {
        const response = await inTurns(
          tensors ? readGenerated(flatten(body), tensors) : readResponse(...(await framed(answer, body))),
        );
        capture.respond(
          { ...response, parameters: modelsParameters(response.parameters) },
          atUs,
          response.version,
        );
      }
    }
    capture.finish(!whole, atUs);
  }

  #describe(thrown: unknown): string {
    return `${this.#route.verb} of ${quote(this.#route.model)}: ${messageOf(thrown)}`;
  }
}

async function framed({ headers }: KeptBody, body: Payload): Promise<[JsonReader, BinaryData]> {
  const jsonBytes = HEADER_FRAMING.jsonBytes(headers, body.length) ?? body.length;
  if (jsonBytes === 0) throw new Error("its body has no JSON");
  return [new JsonReader(await inTurns(utf8Of(slice(body, 0, jsonBytes)))), new BinaryData(body, jsonBytes)];
}
