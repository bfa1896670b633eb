// Makes one vector of a text's token vectors. Its settings are the parameters in config.pbtxt.
import { defineModel } from "despina";
import { STATES } from "./graph.ts";

/** Takes a vector for each token. */
type Pooling = (tokens: readonly Float32Array[]) => ArrayLike<number>;

const POOLINGS = new Map<string, Pooling>([
  ["cls", (tokens) => weightedSum(tokens.slice(0, 1), () => 1)],
  ["lasttoken", (tokens) => weightedSum(tokens.slice(-1), () => 1)],
  ["mean", (tokens) => weightedSum(tokens, (_, count) => 1 / count)],
  ["mean_sqrt_len_tokens", (tokens) => weightedSum(tokens, (_, count) => 1 / Math.sqrt(count))],
  ["weightedmean", (tokens) => weightedSum(tokens, (at, count) => (2 * (at + 1)) / (count * (count + 1)))],
  ["max", (tokens) => tokens.reduce((most, token) => most.map((x, at) => Math.max(x, token[at] as number)))],
]);

export default defineModel({
  inputs: { states: STATES, token_count: { datatype: "INT32", dims: [1] } },
  outputs: { embedding: { datatype: "FP32", dims: [-1] } },
  maxBatchSize: 64,

  initialize({ parameters }) {
    const poolings = (parameters.pooling ?? "mean").split(",").map((name) => {
      const pooling = POOLINGS.get(name.trim());
      if (pooling) return pooling;
      throw new Error(`the parameter pooling has '${name}'. Choose from ${[...POOLINGS.keys()].join(", ")}.`);
    });
    return { poolings, normalizes: parameters.normalize === "true" };
  },

  execute({ states, token_count }, { state: { poolings, normalizes } }) {
    const rows = token_count.data.length;
    const hidden = states.shape.at(-1) as number;
    // 1 where the ONNX model has pooled already.
    const length = states.data.length / rows / hidden;
    const width = hidden * poolings.length;
    const data = new Float32Array(rows * width);
    for (const [row, count] of token_count.data.entries()) {
      const tokens = Array.from({ length: Math.min(count, length) }, (_, token) => {
        const start = (row * length + token) * hidden;
        return states.data.subarray(start, start + hidden);
      });
      const vector = data.subarray(row * width, (row + 1) * width);
      for (const [at, pool] of poolings.entries()) vector.set(pool(tokens), at * hidden);
      if (normalizes) normalize(vector);
    }
    return { embedding: { shape: [rows, width], data } };
  },
});

function weightedSum(
  tokens: readonly Float32Array[],
  weightOf: (at: number, count: number) => number,
): Float64Array {
  const sum = new Float64Array(tokens[0]?.length ?? 0);
  for (const [at, token] of tokens.entries()) {
    const weight = weightOf(at, tokens.length);
    for (let i = 0; i < sum.length; i++) sum[i] = (sum[i] as number) + weight * (token[i] as number);
  }
  return sum;
}

function normalize(vector: Float32Array): void {
  let squares = 0;
  for (const x of vector) squares += x * x;
  const norm = Math.max(Math.sqrt(squares), 1e-12);
  for (let i = 0; i < vector.length; i++) vector[i] = (vector[i] as number) / norm;
}
