import type { Clock } from "../base/clock.ts";
import { messageOf } from "../base/status.ts";
import { runSteps, type Steps } from "../base/steps.ts";
import type { InferResponse, Parameters } from "../contract/inference.ts";
import type { ClientCall } from "../flow/client-call.ts";
import { classify } from "../model/classify.ts";
import type { ModelDescription } from "../model/description.ts";
import type { Capture } from "../recording/capture.ts";
import type { RecordedRequest } from "../recording/record.ts";
import type { Recorder } from "../recording/recorder.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { ClientRequest } from "./api.ts";
import { toInferRequest } from "./request.ts";

/**
 * What a recording keeps of a request. Any header may hold a key, so none is kept, even if it is forwarded.
 * Nor is the way in which a tensor travelled. Throws for a reserved parameter that is wrong.
 */
export function recordedRequest(sent: ClientRequest): RecordedRequest {
  const outputParameters = new Map<string, Parameters>();
  for (const { name, parameters } of sent.outputs) {
    const classes = parameters?.get("classification");
    if (classes) outputParameters.set(name, new Map([["classification", classes]]));
  }
  const { model, version, id, inputs, outputs, parameters, streaming } = sent;
  const request = toInferRequest({
    model,
    version,
    id,
    inputs,
    outputs,
    parameters,
    streaming,
    forwarded: undefined,
  });
  return { ...request, outputParameters };
}

/** A client's call that has been sampled. It sees outputs before they go to shared memory or become classes. */
export class RecordedCall {
  readonly #capture: Capture;
  readonly #request: RecordedRequest;
  readonly #model: ModelDescription;
  readonly #clock: Clock;

  private constructor(capture: Capture, request: RecordedRequest, model: ModelDescription, clock: Clock) {
    this.#capture = capture;
    this.#request = request;
    this.#model = model;
    this.#clock = clock;
  }

  /** `inputs` have the data that came in shared memory. */
  static sample(
    recorder: Recorder,
    { origin, arrivedUs, keyName, client }: ClientCall,
    sent: ClientRequest,
    inputs: readonly Tensor[],
    model: ModelDescription,
  ): RecordedCall | undefined {
    if (!recorder.wants(model.name)) return undefined;
    const request = { ...recordedRequest(sent), inputs };
    const scheduler = model.config.schedulingChoice.case;
    const hasSequences = scheduler === "sequenceBatching" || scheduler === "ensembleScheduling";
    const capture = recorder.begin(
      {
        model: model.name,
        askedVersion: sent.version,
        answeredVersion: String(model.version),
        protocol: origin.protocol,
        streaming: sent.streaming,
        arrivedUs,
        request,
      },
      hasSequences ? `${model.version} ${keyName ?? ""}` : undefined,
    );
    return capture && new RecordedCall(capture, { ...request, inputs: [] }, model, client.budget.clock);
  }

  respond(response: InferResponse | undefined, final: boolean, cancelled: boolean): void {
    const capture = this.#capture;
    const nowUs = this.#clock.nowUs();
    if (response) capture.respond(response, nowUs);
    if (!final) return;
    const fail = (thrown: unknown): void => capture.drop("unreadable", messageOf(thrown));
    runSteps(this.#finish(cancelled, nowUs), () => true, fail);
  }

  *#finish(cancelled: boolean, atUs: number): Steps<void> {
    const { outputParameters } = this.#request;
    const { config, labels } = this.#model;
    yield* this.#capture.convertOutputs(function* (output) {
      const classes = Number(outputParameters.get(output.name)?.get("classification") ?? 0);
      if (classes === 0) return output;
      return yield* classify(output, classes, config.maxBatchSize > 0, labels.get(output.name) ?? []);
    });
    this.#capture.finish(cancelled, atUs);
  }
}
