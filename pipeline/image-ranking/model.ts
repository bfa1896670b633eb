// Names the classes with the best scores. Its settings are in config.pbtxt and labels.txt.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { defineModel } from "despina";
import { LOGITS } from "./graph.ts";

/** Given all logits of a picture, it says how to score one. */
type Activation = (logits: Float32Array) => (logit: number) => number;

const ACTIVATIONS = new Map<string, Activation>([
  ["none", () => (x) => x],
  ["sigmoid", () => (x) => 1 / (1 + Math.exp(-x))],
  ["softmax", softmax],
]);

export default defineModel({
  inputs: { logits: LOGITS },
  outputs: {
    label: { datatype: "STRING", dims: [1] },
    score: { datatype: "FP32", dims: [1] },
    top_labels: { datatype: "STRING", dims: [-1] },
    top_scores: { datatype: "FP32", dims: [-1] },
  },
  maxBatchSize: 64,

  async initialize({ directory, parameters }) {
    const activation = ACTIVATIONS.get(parameters.activation ?? "");
    if (!activation)
      throw new Error(`the parameter activation must be one of ${[...ACTIVATIONS.keys()].join(", ")}`);
    const topK = Number(parameters.top_k);
    if (!Number.isInteger(topK) || topK < 1)
      throw new Error("the parameter top_k must be a whole number above 0");
    const text = new TextDecoder().decode(await readFile(join(directory, "..", "labels.txt")));
    return { activation, topK, labels: text.split(/\r?\n/) };
  },

  execute({ logits }, { state: { activation, topK, labels } }) {
    const [rows = 0, width = 0] = logits.shape;
    const k = Math.min(topK, width);
    const ranked = Array.from({ length: rows }, (_, row) => {
      const own = logits.data.subarray(row * width, (row + 1) * width);
      const score = activation(own);
      // From the logits, since large ones all have a sigmoid of 1.
      const order = Array.from(own.keys()).sort((a, b) => (own[b] as number) - (own[a] as number));
      return order
        .slice(0, k)
        .map((at) => ({ label: labels[at] || `LABEL_${at}`, score: score(own[at] as number) }));
    });
    const top = ranked.flat();
    const best = top.filter((_, at) => at % k === 0);
    return {
      label: { shape: [rows, 1], data: best.map(({ label }) => label) },
      score: { shape: [rows, 1], data: best.map(({ score }) => score) },
      top_labels: { shape: [rows, k], data: top.map(({ label }) => label) },
      top_scores: { shape: [rows, k], data: top.map(({ score }) => score) },
    };
  },
});

function softmax(logits: Float32Array): (logit: number) => number {
  const top = logits.reduce((most, x) => Math.max(most, x));
  const total = logits.reduce((sum, x) => sum + Math.exp(x - top), 0);
  return (x) => Math.exp(x - top) / total;
}
