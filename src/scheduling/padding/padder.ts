import { quote, StatusError, toStatus } from "../../base/status.ts";
import type { Cut, Padding } from "../../config/padding.ts";
import type { Call } from "../../contract/call.ts";
import {
  discard,
  errorResponse,
  type InferRequest,
  type InferResponse,
  type Responder,
} from "../../contract/inference.ts";
import type { BatchMeter } from "../../metrics/batch-meter.ts";
import { type Shape, showShape, type Tensor } from "../../tensor/tensor.ts";
import { PaddedShapes } from "./padded-shapes.ts";
import { resize } from "./resize.ts";

/** Cuts the outputs of one call back to the lengths that it was sent with. */
class Trimmer implements Responder {
  readonly original: InferRequest;
  /** As the model has it. */
  padded: InferRequest;
  readonly #responder: Responder;
  readonly #cuts: Padding["cuts"];

  constructor({ request, responder }: Call, cuts: Padding["cuts"]) {
    this.original = this.padded = request;
    this.#responder = responder;
    this.#cuts = cuts;
  }

  respond(response: InferResponse | undefined, final: boolean): void {
    this.#responder.respond(response && this.#trimmed(response), final);
  }

  /** The lease goes with the result, whose outputs may be views of the same memory. */
  #trimmed(response: InferResponse): InferResponse {
    try {
      return { ...response, outputs: response.outputs.map((output) => this.#cutBack(output)) };
    } catch (error) {
      discard(response);
      return errorResponse(toStatus(error));
    }
  }

  #cutBack(output: Tensor): Tensor {
    const shape = [...output.shape];
    for (const cut of this.#cuts.get(output.name) ?? []) {
      const own = lengthIn(this.original, cut);
      const padded = lengthIn(this.padded, cut);
      // A model may have cut it already. Any other length does not say where the padding is.
      if (shape[cut.axis] !== padded && shape[cut.axis] !== own) throw cannotCut(output, cut, padded);
      shape[cut.axis] = own;
    }
    return resize(output, shape);
  }
}

function lengthIn({ inputs }: InferRequest, { input, inputAxis }: Cut): number {
  return inputs.find(({ name }) => name === input)?.shape[inputAxis] as number;
}

function cannotCut({ name, shape }: Tensor, { axis, input }: Cut, length: number): StatusError {
  return new StatusError(
    "INTERNAL",
    `output ${quote(name)} has the shape ${showShape(shape)}, so its axis ${axis} does not have the length ` +
      `of input ${quote(input)}, which is ${length}. Correct ${quote(`despina.trim.${name}`)} in the model's ` +
      'config.pbtxt, or set it to "" to leave the output whole.',
  );
}

/** Gives the calls of a batch one shape on their way to the model, and their own on the way back. */
export class Padder {
  readonly #padding: Padding;
  readonly #meter: BatchMeter;
  readonly #trimmers = new WeakMap<Call, Trimmer>();

  constructor(padding: Padding, meter: BatchMeter) {
    this.#padding = padding;
    this.#meter = meter;
  }

  /** Once for each call, before anything else wraps its responder. */
  admit(call: Call): void {
    const trimmer = new Trimmer(call, this.#padding.cuts);
    this.#trimmers.set(call, trimmer);
    call.responder = trimmer;
  }

  pad(batch: readonly Call[]): void {
    const target = batch.reduce(
      (grown, { request }) => grown.with(request, this.#padding),
      PaddedShapes.EMPTY,
    );
    this.#meter.padded(target.elements, target.padding);
    for (const call of batch) {
      const inputs = call.request.inputs.map((input) => this.#padded(input, target.shapes.get(input.name)));
      call.request = this.#trimmerOf(call).padded = { ...call.request, inputs };
    }
  }

  /** For a call that goes back to the queue: its next batch may be shorter. */
  unpad(call: Call): void {
    call.request = this.#trimmerOf(call).original;
  }

  #padded(input: Tensor, shape: Shape | undefined): Tensor {
    if (!shape) return input;
    return resize(input, shape.with(0, input.shape[0] as number), this.#padding.fills.get(input.name));
  }

  #trimmerOf(call: Call): Trimmer {
    return this.#trimmers.get(call) as Trimmer;
  }
}
