// Turns logits into scores, and names the best. Its settings are in config.pbtxt and labels.txt.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { defineModel } from "despina";
import { LOGITS } from "./graph.ts";

const ACTIVATIONS = new Map<string, (logits: Float32Array) => Float32Array>([
  ["none", (logits) => logits],
  ["sigmoid", (logits) => logits.map((x) => 1 / (1 + Math.exp(-x)))],
  ["softmax", softmax],
]);

export default defineModel({
  inputs: { logits: LOGITS },
  outputs: {
    label: { datatype: "STRING", dims: [1] },
    score: { datatype: "FP32", dims: [1] },
    scores: { datatype: "FP32", dims: [-1] },
  },
  maxBatchSize: 64,

  async initialize({ directory, parameters }) {
    const activate = ACTIVATIONS.get(parameters.activation ?? "none");
    if (!activate)
      throw new Error(`the parameter activation must be one of ${[...ACTIVATIONS.keys()].join(", ")}`);
    const labels = new TextDecoder()
      .decode(await readFile(join(directory, "..", "labels.txt")))
      .split(/\r?\n/);
    return { activate, labels };
  },

  execute({ logits }, { state: { activate, labels } }) {
    const [rows = 0, width = 0] = logits.shape;
    const scores = new Float32Array(rows * width);
    const best = Array.from({ length: rows }, (_, row) => {
      const own = logits.data.subarray(row * width, (row + 1) * width);
      // From the logits, since large ones all have a sigmoid of 1.
      const index = Math.max(own.indexOf(largest(own)), 0);
      scores.set(activate(own), row * width);
      return { label: labels[index] || `LABEL_${index}`, score: scores[row * width + index] as number };
    });
    return {
      label: { shape: [rows, 1], data: best.map(({ label }) => label) },
      score: { shape: [rows, 1], data: best.map(({ score }) => score) },
      scores: { shape: [rows, width], data: scores },
    };
  },
});

function largest(values: Float32Array): number {
  return values.reduce((most, x) => Math.max(most, x));
}

function softmax(logits: Float32Array): Float32Array {
  const top = largest(logits);
  const powers = logits.map((x) => Math.exp(x - top));
  const total = powers.reduce((sum, x) => sum + x);
  return powers.map((x) => x / total);
}
