import { quote } from "../base/status.ts";
import { type Comparison, differenceIn } from "./compare.ts";
import {
  addMeasures,
  type Difference,
  type Measures,
  meanCosineOf,
  noMeasures,
  showCosine,
  topClassShareOf,
} from "./measures.ts";
import type { ToleranceOf } from "./tolerance.ts";

export interface OutputTally extends Measures {
  requests: number;
  /** Of those, how many were past the tolerance. */
  differing: number;
}

/** Sums the comparisons of many requests to one model, in memory that does not grow with them. */
export class Tally {
  readonly outputs = new Map<string, OutputTally>();
  readonly #toleranceOf: ToleranceOf;
  requests = 0;
  /** Requests with an output past its tolerance. */
  differing = 0;

  constructor(toleranceOf: ToleranceOf) {
    this.#toleranceOf = toleranceOf;
  }

  /** Gives the verdict on this request. */
  add(comparison: Comparison): Difference | undefined {
    for (const [name, measures] of comparison) {
      const sum = this.outputs.get(name) ?? { ...noMeasures(), requests: 0, differing: 0 };
      this.outputs.set(name, sum);
      addMeasures(sum, measures);
      sum.requests += 1;
      if (measures.difference) sum.differing += 1;
    }
    const difference = differenceIn(comparison);
    this.requests += 1;
    if (difference) this.differing += 1;
    return difference;
  }

  /** The worst difference of any one request. */
  get worst(): Difference | undefined {
    return differenceIn(this.outputs);
  }

  /** How an output misses a limit on all requests together: a mean cosine, or a share of top classes. */
  shortfallOf(output: string): string | undefined {
    const measures = this.outputs.get(output) ?? noMeasures();
    const { meanCosine = -1, topClass = 0 } = this.#toleranceOf(output) ?? {};
    const mean = meanCosineOf(measures) ?? 1;
    if (mean < meanCosine) return `has a mean cosine of ${showCosine(mean)}, under ${meanCosine}`;
    // At 100% each request has been judged by itself. The margin is for the division of the percentage.
    if (topClass < 1 && (topClassShareOf(measures) ?? 1) < topClass - Number.EPSILON)
      return `kept its top class in only ${measures.sameClassRows} of ${measures.classRows} rows`;
    return undefined;
  }

  /** The first of those, with the output's name. */
  get shortfall(): string | undefined {
    const name = [...this.outputs.keys()].find((output) => this.shortfallOf(output));
    return name === undefined ? undefined : `output ${quote(name)} ${this.shortfallOf(name)}`;
  }

  /** Why the requests so far are not within the tolerance, if they are not. */
  get failure(): string | undefined {
    return this.worst?.what ?? this.shortfall;
  }
}
