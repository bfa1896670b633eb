import { invalid, messageOf, quote, StatusError } from "../base/status.ts";
import { compareAnswers } from "../compare/compare.ts";
import { meanCosineOf, showCosine, topClassShareOf } from "../compare/measures.ts";
import { Tally } from "../compare/tally.ts";
import { ROUNDING, type ToleranceOf } from "../compare/tolerance.ts";
import type { InferRequest } from "../contract/inference.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { type Accuracy, Rejection } from "./bench.ts";
import { bytesOf, encoded, MAX_SAMPLE_BYTES } from "./requests.ts";
import type { ScratchServer } from "./scratch-server.ts";

export interface Sample {
  readonly request: InferRequest;
  readonly answer: readonly Tensor[];
}

export const LEAST_SAMPLES = 16;
const MOST_SAMPLES = 512;

/** The present configuration's answers, each to a request that ran alone. Every candidate is held to them. */
export class Reference {
  readonly samples: Sample[] = [];
  /** Outputs that the present configuration does not repeat itself, and whose values so prove nothing. */
  readonly unsteady = new Set<string>();
  /** The errors of the requests that were left out. */
  readonly refusals: string[] = [];
  readonly #model: string;
  readonly #toleranceOf: ToleranceOf | undefined;

  /** Without a tolerance, every output is checked, whichever the requests ask for. */
  constructor(model: string, toleranceOf: ToleranceOf | undefined) {
    this.#model = model;
    this.#toleranceOf = toleranceOf;
  }

  /** Takes as many requests as fit in `secs`, but `LEAST_SAMPLES` unless those take three times as long. */
  async take(
    server: ScratchServer,
    requests: readonly InferRequest[],
    secs: number,
    abort: AbortSignal,
  ): Promise<void> {
    let [bytes, startMs] = [0, Number.POSITIVE_INFINITY];
    for (const request of requests) {
      const limitMs = 1000 * secs * (this.samples.length < LEAST_SAMPLES ? 3 : 1);
      const isLate = this.samples.length > 3 && performance.now() - startMs > limitMs;
      if (isLate || this.samples.length === MOST_SAMPLES || bytes > MAX_SAMPLE_BYTES) break;
      try {
        const answer = await server.infer(this.#encoded(request), abort);
        this.samples.push({ request, answer });
        bytes += bytesOf(answer);
        startMs = Math.min(startMs, performance.now()); // The first may have loaded other models.
      } catch (error) {
        abort.throwIfAborted();
        if (this.refusals.push(messageOf(error)) >= LEAST_SAMPLES && this.samples.length === 0) break;
      }
    }
    if (this.samples.length > 0) return;
    throw invalid(
      `model ${quote(this.#model)} answers none of the requests: ${this.refusals[0]?.replace(/\.$/, "")}. ` +
        "Give a --recording of its real traffic, or set --shape or the parameter 'despina.example'.",
    );
  }

  /** Replays `count` samples from so many clients, and adds them to the tally. Rejects with a `Rejection`. */
  async replay(
    server: ScratchServer,
    count: number,
    clients: number,
    tally: Tally,
    abort: AbortSignal,
  ): Promise<void> {
    const waiting = Array.from(
      { length: count },
      (_, at) => this.samples[at % this.samples.length] as Sample,
    );
    const shed: Sample[] = [];
    const answers: [Sample, readonly Tensor[]][] = [];
    let failure: unknown;
    const client = async (queue: Sample[]): Promise<void> => {
      for (let sample = queue.pop(); sample && failure === undefined; sample = queue.pop()) {
        try {
          answers.push([sample, await server.infer(this.#encoded(sample.request), abort)]);
        } catch (error) {
          // The model's queue may be shorter than these clients are many.
          if (queue === waiting && error instanceof StatusError && error.code === "UNAVAILABLE")
            return void shed.push(sample);
          failure ??= error;
        }
      }
    };
    await Promise.all(Array.from({ length: clients }, () => client(waiting)));
    await client([...shed, ...waiting]);
    abort.throwIfAborted();
    if (failure !== undefined) throw new Rejection(`a request failed: ${messageOf(failure)}`);
    // Only now, since comparing would slow the clients, and so shrink the batches.
    for (const [{ answer }, fresh] of answers) tally.add(compareAnswers(answer, fresh, this.#limitsOf));
  }

  newTally(): Tally {
    return new Tally(this.#limitsOf);
  }

  /** `tally` is of the present configuration. */
  noteUnsteady(tally: Tally): void {
    for (const [name, { differing }] of tally.outputs)
      if (differing > 0 || tally.shortfallOf(name)) this.unsteady.add(name);
  }

  accuracyOf(tally: Tally): Accuracy {
    const { failure } = tally;
    const requests = Math.min(tally.requests, this.samples.length);
    const measured = [...tally.outputs].flatMap(([name, measures]) => {
      const { meanCosine, cosine, topClass, distance } = this.#limitsOf(name) ?? {};
      const [mean, share] = [meanCosineOf(measures), topClassShareOf(measures)];
      if (measures.maxDistance === 0) return [];
      const words = [
        meanCosine !== undefined && mean !== undefined && `mean cosine ${showCosine(mean)}`,
        cosine !== undefined && `least cosine ${showCosine(measures.minCosine)}`,
        topClass !== undefined && share !== undefined && `top class ${Math.floor(1000 * share) / 10}%`,
        distance && `within ${measures.maxDistance.toPrecision(2)}`,
      ].filter(Boolean);
      return words.length > 0 ? [`${name}: ${words.join(", ")}`] : [];
    });
    const outputs = [...tally.outputs].map(([name, measures]) => ({
      name,
      isCompared: this.#limitsOf(name) !== undefined,
      maxDistance: measures.maxDistance,
      meanCosine: meanCosineOf(measures) ?? null,
      minCosine: measures.cosineRows > 0 ? measures.minCosine : null,
      topClassShare: topClassShareOf(measures) ?? null,
    }));
    const compared = outputs.filter(({ isCompared }) => isCompared).map(({ isCompared: _, ...rest }) => rest);
    const alike =
      compared.length === 0
        ? "not compared"
        : compared.some((each) => each.maxDistance > 0)
          ? "rounding"
          : "identical";
    return {
      passes: failure === undefined,
      summary: failure ?? (measured.join("; ") || alike),
      requests,
      outputs: compared,
    };
  }

  readonly #limitsOf: ToleranceOf = (output) => {
    if (this.unsteady.has(output)) return undefined;
    return this.#toleranceOf ? this.#toleranceOf(output) : { distance: ROUNDING };
  };

  #encoded(request: InferRequest): Uint8Array {
    return encoded(this.#model, this.#toleranceOf ? request : { ...request, outputs: [] });
  }
}
