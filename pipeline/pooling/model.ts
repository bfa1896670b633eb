// Makes one vector of a text's token vectors. Its settings are the parameters in config.pbtxt.
import { join } from "node:path";
import { defineModel } from "despina";
import { loadDense, type Stage } from "./dense.ts";
import { STATES } from "./graph.ts";

/** Takes a vector for each token that counts, of which there is at least one, and the first one's position. */
type Pooling = (tokens: readonly Float32Array[], first: number) => ArrayLike<number>;

const POOLINGS = new Map<string, Pooling>([
  ["cls", (tokens) => weightedSum(tokens.slice(0, 1), () => 1)],
  ["lasttoken", (tokens) => weightedSum(tokens.slice(-1), () => 1)],
  ["mean", (tokens) => weightedSum(tokens, (_, count) => 1 / count)],
  ["mean_sqrt_len_tokens", (tokens) => weightedSum(tokens, (_, count) => 1 / Math.sqrt(count))],
  [
    "weightedmean",
    (tokens, first) =>
      weightedSum(tokens, (at, count) => (2 * (first + at + 1)) / (count * (2 * first + count + 1))),
  ],
  ["max", (tokens) => tokens.reduce((most, token) => most.map((x, at) => Math.max(x, token[at] as number)))],
]);

export default defineModel({
  inputs: {
    states: STATES,
    token_count: { datatype: "INT32", dims: [1] },
    /** The tokens at the start that stay out of the pooling. */
    prompt_length: { datatype: "INT32", dims: [1], optional: true },
  },
  outputs: { embedding: { datatype: "FP32", dims: [-1] } },
  maxBatchSize: 64,

  async initialize({ directory, parameters }) {
    const poolings = namesIn(parameters.pooling || "mean").map((name) => {
      const pooling = POOLINGS.get(name);
      if (pooling) return pooling;
      throw new Error(`the parameter pooling has '${name}'. Choose from ${[...POOLINGS.keys()].join(", ")}.`);
    });
    const stages: Stage[] = [];
    for (const name of namesIn(parameters.stages ?? ""))
      stages.push(name === "normalize" ? normalized : await loadDense(join(directory, name)));
    if (parameters.normalize === "true") stages.push(normalized);
    if (parameters.truncate_dim !== undefined) {
      const width = Number(parameters.truncate_dim);
      if (!Number.isInteger(width) || width < 1)
        throw new Error("the parameter truncate_dim must be 1 or more");
      stages.push((vector) => vector.subarray(0, width));
    }
    return { poolings, stages };
  },

  execute({ states, token_count, prompt_length }, { state: { poolings, stages } }) {
    const rows = token_count.data.length;
    const hidden = states.shape.at(-1) as number;
    // 1 where the ONNX model has pooled already.
    const length = states.data.length / rows / hidden;
    const vectors = Array.from(token_count.data, (count, row) => {
      const first = prompt_length?.data[row] ?? 0;
      const tokens = Array.from({ length: Math.min(count, length) - first }, (_, token) => {
        const start = (row * length + first + token) * hidden;
        return states.data.subarray(start, start + hidden);
      });
      const pooled: Float32Array = new Float32Array(hidden * poolings.length);
      if (tokens.length > 0)
        for (const [at, pool] of poolings.entries()) pooled.set(pool(tokens, first), at * hidden);
      return stages.reduce((vector, stage) => stage(vector), pooled);
    });
    const width = vectors[0]?.length ?? 0;
    const data = new Float32Array(rows * width);
    for (const [row, vector] of vectors.entries()) data.set(vector, row * width);
    return { embedding: { shape: [rows, width], data } };
  },
});

function namesIn(list: string): string[] {
  return list.split(",").flatMap((name) => name.trim() || []);
}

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

function normalized(vector: Float32Array): Float32Array {
  let squares = 0;
  for (const x of vector) squares += x * x;
  const norm = Math.max(Math.sqrt(squares), 1e-12);
  return vector.map((x) => x / norm);
}
