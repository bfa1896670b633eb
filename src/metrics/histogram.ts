import { type Family, type Page, withLabel } from "./page.ts";

export class Histogram {
  readonly #edges: readonly number[];
  readonly #counts: Float64Array;
  #count = 0;
  #sum = 0;

  /** `buckets` are upper edges, in any order. There always is one at infinity. */
  constructor(buckets: readonly number[]) {
    this.#edges = edgesOf(buckets);
    this.#counts = new Float64Array(this.#edges.length);
  }

  get count(): number {
    return this.#count;
  }

  get sum(): number {
    return this.#sum;
  }

  hasBuckets(buckets: readonly number[]): boolean {
    const edges = edgesOf(buckets);
    return edges.length === this.#edges.length && edges.every((edge, at) => edge === this.#edges[at]);
  }

  observe(value: number): void {
    let at = 0;
    while (value > (this.#edges[at] as number)) at++;
    (this.#counts[at] as number) += 1;
    this.#count += 1;
    this.#sum += value;
  }

  addTo(page: Page, family: Family, labels: string): void {
    page.add(family, labels, this.#count, "_count");
    page.add(family, labels, this.#sum, "_sum");
    let atMost = 0;
    for (const [at, edge] of this.#edges.entries()) {
      atMost += this.#counts[at] as number;
      page.add(family, withLabel(labels, "le", edge), atMost, "_bucket");
    }
  }
}

function edgesOf(buckets: readonly number[]): number[] {
  const edges = new Set([...buckets, Number.POSITIVE_INFINITY]);
  edges.delete(Number.NaN);
  return [...edges].sort((a, b) => a - b);
}
