import type { Steps } from "../../base/steps.ts";
import { discard, type InferResponse, type Responder } from "../../contract/inference.ts";
import { copyOf } from "../../tensor/payload.ts";
import { unpackStrings } from "../../tensor/strings.ts";
import { elementCount, showShape, type Tensor } from "../../tensor/tensor.ts";
import { countIn } from "../openai/counts.ts";
import { badOutput } from "../openai/errors.ts";
import type { Served } from "../openai/served-model.ts";

export const TOKEN_COUNT = "token_count";

/** What a model has answered for each row of a request. These are copies, so that no lease waits for another call. */
export class Rows {
  readonly count: number;
  /** Undefined once a call has not said. */
  tokens: number | undefined = 0;
  readonly #model: string;
  readonly #outputs = new Map<string, (Float32Array | Buffer[])[]>();

  constructor(model: string, count: number) {
    this.#model = model;
    this.count = count;
  }

  /** From the call that had the rows at these indices. */
  add(indices: readonly number[], { name, datatype, shape, data: leased }: Tensor): void {
    const size = elementCount(shape) / indices.length;
    if ((datatype !== "FP32" && datatype !== "BYTES") || size === 0 || size !== (shape.at(-1) ?? 1)) {
      const wanted = datatype === "BYTES" ? "row of strings" : "FP32 vector";
      const found = `${datatype} ${showShape(shape)} for ${indices.length} text(s)`;
      throw badOutput(this.#model, name, `must be one ${wanted} for each text, but is ${found}`);
    }
    const data = copyOf(leased);
    const all = datatype === "BYTES" ? unpackStrings(data) : new Float32Array(data.buffer);
    const rows = this.#outputs.get(name) ?? [];
    this.#outputs.set(name, rows);
    for (const [row, index] of indices.entries()) {
      const [start, end] = [row * size, (row + 1) * size];
      rows[index] = Array.isArray(all) ? all.slice(start, end) : all.subarray(start, end);
    }
  }

  map<T>(read: (row: number) => T): T[] {
    return Array.from({ length: this.count }, (_, row) => read(row));
  }

  floats(output: string, row: number): Float32Array {
    const values = this.#values(output, row);
    if (Array.isArray(values)) throw badOutput(this.#model, output, "must be FP32");
    return values;
  }

  /** With just the digits that identify each. */
  numbers(output: string, row: number): number[] {
    return Array.from(this.floats(output, row), (value) => {
      if (!Number.isFinite(value)) throw badOutput(this.#model, output, `holds ${value}`);
      return shortest(value);
    });
  }

  number(output: string, row: number): number {
    return this.#lone(output, this.numbers(output, row));
  }

  strings(output: string, row: number): string[] {
    const values = this.#values(output, row);
    if (!Array.isArray(values)) throw badOutput(this.#model, output, "must be TYPE_STRING");
    return values.map(String);
  }

  string(output: string, row: number): string {
    return this.#lone(output, this.strings(output, row));
  }

  /** Of an output that is a string of JSON. */
  list<Item>(output: string, row: number, isItem: (item: Partial<Item>) => boolean): Item[] {
    const text = this.string(output, row);
    try {
      const items = JSON.parse(text);
      if (Array.isArray(items) && items.every(isItem)) return items;
    } catch {
      // It is told as any other breach.
    }
    throw badOutput(this.#model, output, "must be a JSON list of objects with the documented fields");
  }

  #values(output: string, row: number): Float32Array | Buffer[] {
    const values = this.#outputs.get(output)?.[row];
    if (!values) throw badOutput(this.#model, output, "was not sent");
    return values;
  }

  #lone<T>(output: string, values: readonly T[]): T {
    if (values.length > 1)
      throw badOutput(this.#model, output, `must have one value in a row, not ${values.length}`);
    return values[0] as T;
  }
}

/** The number with the fewest digits that is the same FP32. */
export function shortest(value: number): number {
  const single = Math.fround(value);
  for (let digits = 6; digits < 9; digits++) {
    const rounded = Number(single.toPrecision(digits));
    if (Math.fround(rounded) === single) return rounded;
  }
  return Number(single.toPrecision(9));
}

export type UseRows = (rows: Rows) => Steps<void>;
/** Sees each row as its call ends. What it throws spares the model the other calls. */
export type CheckRow = (rows: Rows, row: number) => void;

/** Gathers the responses of a request's calls, and passes them on when the last has ended. One failure ends them all. */
export class RowGatherer {
  readonly #served: Served;
  readonly #rows: Rows;
  readonly #use: UseRows;
  readonly #check: CheckRow | undefined;
  #ended = 0;

  constructor(served: Served, count: number, use: UseRows, check?: CheckRow) {
    this.#served = served;
    this.#rows = new Rows(served.model.name, count);
    this.#use = use;
    this.#check = check;
  }

  /** For the call that has the rows at these indices. */
  responderFor(indices: readonly number[]): Responder {
    return { respond: (response, final) => this.#receive(indices, response, final) };
  }

  #receive(indices: readonly number[], response: InferResponse | undefined, final: boolean): void {
    const { exchange } = this.#served;
    try {
      if (!exchange.open) return;
      if (response?.error) throw response.error;
      if (response) this.#keep(indices, response.outputs);
      if (!final) return;
      for (const row of indices) this.#check?.(this.#rows, row);
      this.#ended += indices.length;
      if (this.#ended === this.#rows.count) exchange.run(this.#use(this.#rows));
    } catch (thrown) {
      exchange.fail(thrown);
    } finally {
      discard(response);
    }
  }

  #keep(indices: readonly number[], outputs: readonly Tensor[]): void {
    const { exchange, model } = this.#served;
    const rows = this.#rows;
    const kept = outputs.filter(({ name }) => name !== TOKEN_COUNT);
    if (kept.length === 0) return;
    for (const output of kept) {
      exchange.call.reserve(output.data.length);
      rows.add(indices, output);
    }
    const tokens = countIn(outputs, TOKEN_COUNT, model.name);
    rows.tokens = tokens === undefined || rows.tokens === undefined ? undefined : rows.tokens + tokens;
  }
}
