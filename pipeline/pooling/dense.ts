// The Dense stage of sentence-transformers: a linear layer, an activation, and perhaps the input added again.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { readSafetensors, type Weights } from "./safetensors.ts";

export type Stage = (vector: Float32Array) => Float32Array;

/** By the name of PyTorch's class. */
const ACTIVATIONS = new Map<string, (x: number) => number>([
  ["Identity", (x) => x],
  ["Tanh", Math.tanh],
  ["ReLU", (x) => Math.max(x, 0)],
  ["Sigmoid", (x) => 1 / (1 + Math.exp(-x))],
  ["SiLU", (x) => x / (1 + Math.exp(-x))],
  ["GELU", (x) => (x * (1 + erf(x / Math.SQRT2))) / 2],
]);

/** `folder` holds the stage's config.json and model.safetensors. */
export async function loadDense(folder: string): Promise<Stage> {
  const config = JSON.parse(new TextDecoder().decode(await readFile(join(folder, "config.json"))));
  const name = String(config.activation_function ?? "Tanh").replace(/^torch\.nn\.(.*\.)?/, "");
  const activate = ACTIVATIONS.get(name);
  if (!activate)
    throw new Error(
      `'${folder}' has the activation ${name}, not one of ${[...ACTIVATIONS.keys()].join(", ")}`,
    );
  const tensors = await readSafetensors(join(folder, "model.safetensors"));
  const tensor = (key: string, ...shape: unknown[]): Weights => {
    const found = tensors.get(key);
    if (found?.shape.join() === shape.join()) return found;
    throw new Error(
      `'${folder}' has no ${key} of the shape [${shape.join(", ")}], which its config.json asks for`,
    );
  };
  const { in_features: inputs, out_features: outputs, use_residual: addsInput } = config;
  const weight = tensor("linear.weight", outputs, inputs);
  const bias = config.bias === false ? undefined : tensor("linear.bias", outputs).data;
  const residual = addsInput && inputs !== outputs ? tensor("residual.weight", outputs, inputs) : undefined;
  return (vector) => {
    if (vector.length !== inputs)
      throw new Error(`'${folder}' takes ${inputs} elements, not ${vector.length}`);
    const added = residual ? multiply(residual, vector) : addsInput ? vector : undefined;
    return multiply(weight, vector).map((x, at) => activate(x + (bias?.[at] ?? 0)) + (added?.[at] ?? 0));
  };
}

function multiply({ data }: Weights, vector: Float32Array): Float32Array {
  const { length } = vector;
  const result = new Float32Array(data.length / length);
  for (let row = 0, at = 0; row < result.length; row++) {
    let sum = 0;
    for (let i = 0; i < length; i++) sum += (data[at++] as number) * (vector[i] as number);
    result[row] = sum;
  }
  return result;
}

/** By the series whose terms all have one sign. Beyond 6 it is 1, to a double's precision. */
function erf(x: number): number {
  if (!(Math.abs(x) < 6)) return Math.sign(x);
  let sum = 0;
  for (let term = x, n = 3; Math.abs(term) > 1e-12 * Math.abs(sum); n += 2) {
    sum += term;
    term *= (2 * x * x) / n;
  }
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}
