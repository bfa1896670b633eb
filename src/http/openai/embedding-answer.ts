import { quote } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { discard, type InferResponse, type Responder } from "../../contract/inference.ts";
import { FieldError } from "../../tensor/json/fields.ts";
import { writeElements } from "../../tensor/json/write-tensor.ts";
import { JsonWriter } from "../../tensor/json/writer.ts";
import { copyOf } from "../../tensor/payload.ts";
import { elementCount, showShape } from "../../tensor/tensor.ts";
import { type Exchange, JSON_TYPE } from "../transport/exchange.ts";
import { countIn } from "./counts.ts";
import { badOutput } from "./errors.ts";

const FLOAT_BYTES = 4;

export interface EmbeddingOptions {
  readonly model: string;
  readonly count: number;
  readonly base64: boolean;
  readonly dimensions: number | undefined;
  /** The model was trained so that the start of a vector is a vector too. */
  readonly mayShorten: boolean;
}

/** Gathers the vectors of a request's calls, and answers when the last has ended. One failure ends them all. */
export class EmbeddingAnswer {
  readonly #exchange: Exchange;
  readonly #options: EmbeddingOptions;
  /** Copies, so that no lease waits for another call. */
  readonly #vectors: Buffer[] = [];
  #ended = 0;
  /** Undefined once a call has not said. */
  #tokens: number | undefined = 0;

  constructor(exchange: Exchange, options: EmbeddingOptions) {
    this.#exchange = exchange;
    this.#options = options;
  }

  /** For the call that has the texts at these indices. */
  responderFor(indices: readonly number[]): Responder {
    return { respond: (response, final) => this.#receive(indices, response, final) };
  }

  #receive(indices: readonly number[], response: InferResponse | undefined, final: boolean): void {
    const exchange = this.#exchange;
    try {
      if (!exchange.open) return;
      if (response?.error) throw response.error;
      if (response) this.#keep(indices, response);
      if (!final) return;
      if (!this.#vectors[indices[0] as number])
        throw badOutput(this.#options.model, "embedding", "was not sent");
      this.#ended += indices.length;
      if (this.#ended === this.#options.count) exchange.run(this.#send());
    } catch (thrown) {
      exchange.fail(thrown);
    } finally {
      discard(response);
    }
  }

  #keep(indices: readonly number[], { outputs }: InferResponse): void {
    const { model } = this.#options;
    const output = outputs.find(({ name }) => name === "embedding");
    if (!output) return;
    const { datatype, shape } = output;
    const size = shape.at(-1) ?? 0;
    if (datatype !== "FP32" || size === 0 || elementCount(shape) !== size * indices.length) {
      const found = `${datatype} ${showShape(shape)} for ${indices.length} text(s)`;
      throw badOutput(model, "embedding", `must be one FP32 vector for each text, but is ${found}`);
    }
    this.#exchange.call.reserve(output.data.length);
    const data = copyOf(output.data);
    const bytes = size * FLOAT_BYTES;
    for (const [row, index] of indices.entries()) {
      this.#vectors[index] = this.#sized(data.subarray(row * bytes, (row + 1) * bytes));
    }
    const tokens = countIn(outputs, "token_count", model);
    this.#tokens = tokens === undefined || this.#tokens === undefined ? undefined : this.#tokens + tokens;
  }

  #sized(vector: Buffer): Buffer {
    const size = vector.length / FLOAT_BYTES;
    const { dimensions = size, mayShorten, model } = this.#options;
    if (dimensions === size) return vector;
    if (dimensions < size && mayShorten) return normalized(vector.subarray(0, dimensions * FLOAT_BYTES));
    const remedy = "If it was trained to be shortened, set its parameter 'despina.matryoshka' to \"true\".";
    throw new FieldError(
      "dimensions",
      `is ${dimensions}, but the vectors of model ${quote(model)} have ${size}. ${dimensions < size ? remedy : "Leave it out."}`,
    );
  }

  *#send(): Steps<void> {
    const writer = new JsonWriter();
    writer.text('{"object":"list","data":[');
    for (const [index, data] of this.#vectors.entries()) {
      writer.text(`${index > 0 ? "," : ""}{"object":"embedding","index":${index},"embedding":`);
      if (this.#options.base64) {
        writer.text(`"${data.toString("base64")}"}`);
        if (writer.pace.due(data.length)) yield;
      } else {
        writer.text("[");
        yield* writeElements(writer, {
          name: "",
          datatype: "FP32",
          shape: [data.length / FLOAT_BYTES],
          data,
        });
        writer.text("]}");
      }
    }
    const tokens = this.#tokens ?? 0; // OpenAI's schema requires `usage` here, and typed clients insist.
    const usage = `{"prompt_tokens":${tokens},"total_tokens":${tokens}}`;
    writer.text(`],"model":${JSON.stringify(this.#options.model)},"usage":${usage}}`);
    this.#exchange.send(200, ["Content-Type", JSON_TYPE], writer.take());
  }
}

/** Scales the vector to length 1, in place. */
function normalized(vector: Buffer): Buffer {
  const floats = new Float32Array(vector.buffer, vector.byteOffset, vector.length / FLOAT_BYTES);
  const length = Math.sqrt(floats.reduce((sum, value) => sum + value * value, 0)) || 1;
  floats.set(floats.map((value) => value / length));
  return vector;
}
