/** Requests for a model that has no recording. */
import { invalid, quote } from "../base/status.ts";
import { exampleOf } from "../config/own-parameters.ts";
import { inputSpecs, type TensorSpec } from "../config/tensor-specs.ts";
import { BLANK_REQUEST, type InferRequest } from "../contract/inference.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { ELEMENT_BYTES } from "../tensor/datatype.ts";
import { elementOf } from "../tensor/json/literal.ts";
import { packStrings } from "../tensor/strings.ts";
import { elementCount, showShape, type Tensor } from "../tensor/tensor.ts";
import { bytesOf, MAX_SAMPLE_BYTES } from "./requests.ts";

export type SizeRange = readonly [least: number, most: number];

/** By input, without the batch dimension. */
export type Shapes = ReadonlyMap<string, readonly SizeRange[]>;

const REQUESTS = 128;
const GUESS = { length: 32, side: 224 };
const WORDS =
  "the a small moon circles distant planet every day and its light takes four hours to reach us".split(" ");

export function madeUpRequests(
  config: ModelConfig,
  shapes: Shapes,
  note: (text: string) => void,
): InferRequest[] {
  const example = exampleOf(config);
  const all = inputSpecs(config);
  for (const name of shapes.keys()) {
    if (all.some((spec) => spec.name === name)) continue;
    const names = all.map((spec) => quote(spec.name)).join(", ");
    throw invalid(
      `--shape names ${quote(name)}, but the inputs of model ${quote(config.name)} are ${names}.`,
    );
  }
  const needed = all.filter(({ name, optional }) => !optional || example.has(name) || shapes.has(name));
  const inputs = (needed.length > 0 ? needed : all.slice(0, 1)).map((spec) => ({
    spec,
    ranges: rangesOf(spec, shapes.get(spec.name), note),
  }));
  const random = seeded();
  const requests: InferRequest[] = [];
  for (let bytes = 0; requests.length < REQUESTS && bytes < MAX_SAMPLE_BYTES / 4; ) {
    // One for all inputs, so that ids and their mask are equally long.
    const share = random();
    const tensors = inputs.map(({ spec, ranges }): Tensor => {
      const dims = ranges.map(([least, most]) => least + Math.floor(share * (most - least + 1)));
      const shape = config.maxBatchSize > 0 ? [1, ...dims] : dims;
      const data = dataOf(spec, elementCount(shape), example.get(spec.name), random);
      return { name: spec.name, datatype: spec.datatype, shape, data };
    });
    requests.push({ ...BLANK_REQUEST, inputs: tensors });
    bytes += bytesOf(tensors);
  }
  return requests;
}

function rangesOf(
  { name, dims, shape, datatype }: TensorSpec,
  given: readonly SizeRange[] | undefined,
  note: (text: string) => void,
): readonly SizeRange[] {
  if (given) {
    const fits =
      given.length === dims.length &&
      dims.every((size, axis) => size < 0 || given[axis]?.every((each) => each === size));
    if (!fits) {
      const batch = shape.length > dims.length ? ", without the batch dimension" : "";
      throw invalid(`--shape does not fit input ${quote(name)}, whose dims are ${showShape(dims)}${batch}.`);
    }
    if (elementCount(given.map(([, most]) => most)) * (ELEMENT_BYTES[datatype] || 64) > MAX_SAMPLE_BYTES)
      throw invalid(
        `--shape makes input ${quote(name)} larger than ${MAX_SAMPLE_BYTES} bytes. Give a smaller one.`,
      );
    return given;
  }
  // In a model that does not batch, a free first axis of several most likely counts rows.
  const countsRows = (axis: number): boolean => axis === 0 && shape.length === dims.length && dims.length > 1;
  const free = dims.filter((size, axis) => size < 0 && !countsRows(axis)).length;
  const guess = datatype === "BYTES" ? 1 : free === 2 ? GUESS.side : GUESS.length;
  const sizes = dims.map((size, axis) => (size >= 0 ? size : countsRows(axis) ? 1 : guess));
  if (dims.includes(-1))
    note(`Input ${quote(name)} was given the shape ${showShape(sizes)}. --shape sets another.`);
  return sizes.map((size) => [size, size]);
}

/** Integers are 0 or 1, which any table of ids has. A mask hides nothing. */
function dataOf(
  { name, datatype }: TensorSpec,
  count: number,
  example: readonly unknown[] | undefined,
  random: () => number,
): Buffer {
  const pick = <T>(values: readonly T[]): T => values[Math.floor(random() * values.length)] as T;
  if (datatype === "BYTES") {
    const sentence = (): string =>
      Array.from({ length: pick([4, 8, 12, 16, 24]) }, () => pick(WORDS)).join(" ");
    return packStrings(
      Array.from({ length: count }, (_, at) => (example ? String(example[at % example.length]) : sentence())),
    );
  }
  const isFloat = /^(FP|BF)/.test(datatype);
  const [no, yes] = datatype === "BOOL" ? [false, true] : [0, 1];
  const values =
    example ?? (/mask/i.test(name) ? [yes] : isFloat ? Array.from({ length: 256 }, random) : [no, yes]);
  const elements = values.map((value) => {
    const element = elementOf(JSON.stringify(value), datatype);
    if (element) return element;
    throw invalid(
      `'despina.example' gives input ${quote(name)} the value ${quote(String(value))}, which is no ${datatype}.`,
    );
  });
  const size = ELEMENT_BYTES[datatype];
  const data = Buffer.allocUnsafe(count * size);
  for (let at = 0; at < count; at++) {
    const element = example ? (elements[at % elements.length] as Buffer) : pick(elements);
    for (let byte = 0; byte < size; byte++) data[at * size + byte] = element[byte] as number;
  }
  return data;
}

/** Park and Miller's generator, so that every run makes the same requests. */
function seeded(): () => number {
  let state = 123_456_789;
  return () => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
}
