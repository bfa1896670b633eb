import { modelPath } from "../api/client.ts";
import type { ModelConfig } from "../api/documents.ts";
import { isRecord, parseExact } from "../data/json.ts";
import type { Tensor } from "./tensor.ts";

/** What the form sends, and what its code sends. */
export interface ModelRequest {
  readonly url: string;
  readonly body: object;
  readonly streams: boolean;
}

export function isStreaming(config: ModelConfig): boolean {
  return config.model_transaction_policy?.decoupled ?? false;
}

export function firstParameters(config: ModelConfig): string {
  return config.sequence_batching ? '{"sequence_id": 1, "sequence_start": true, "sequence_end": true}' : "";
}

/** Throws an Error that says what to mend. */
export function parametersOf(text: string): object | undefined {
  if (text.trim() === "") return undefined;
  try {
    const parameters = parseExact(text);
    if (isRecord(parameters)) return parameters;
  } catch {
    // The message below serves for this too.
  }
  throw new Error('Write a JSON object, such as {"priority": 1}.');
}

export function requestOf(
  config: ModelConfig,
  version: number,
  inputs: readonly Tensor[],
  parameters: object | undefined,
): ModelRequest {
  const streams = isStreaming(config);
  const path = `v2/${modelPath(config.name, version)}/${streams ? "generate_stream" : "infer"}`;
  const tensors = streams ? Object.fromEntries(inputs.map(({ name, data }) => [name, data])) : { inputs };
  return {
    url: new URL(path, location.href).href,
    body: { ...tensors, ...(parameters && { parameters }) },
    streams,
  };
}
