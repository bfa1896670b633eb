import { isDeepStrictEqual } from "node:util";
import { quote } from "../../base/status.ts";
import type { TensorSpec } from "../../config/tensor-specs.ts";
import type { ModelDescription } from "../../model/description.ts";

/**
 * What a client or an ensemble that was written for one version would find different in the other, if anything.
 * Versions share a configuration, so they differ only in what their own files have completed it with.
 */
export function unlikeness(a: ModelDescription, b: ModelDescription): string | undefined {
  if (a.config.maxBatchSize !== b.config.maxBatchSize) return "max_batch_size";
  if (a.decoupled !== b.decoupled) return "whether they are decoupled";
  const input = firstUnlike(a.inputs, b.inputs);
  if (input !== undefined) return `input ${quote(input)}`;
  const output = firstUnlike(a.outputs, b.outputs);
  if (output !== undefined) return `output ${quote(output)}`;
  return isDeepStrictEqual(a.labels, b.labels) ? undefined : "their labels";
}

type Specs = ReadonlyMap<string, TensorSpec>;

function firstUnlike(a: Specs, b: Specs): string | undefined {
  return [...a.keys(), ...b.keys()].find((name) => !isDeepStrictEqual(a.get(name), b.get(name)));
}
