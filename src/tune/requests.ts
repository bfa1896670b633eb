/** The requests to tune with, from a recording. */
import { createHash } from "node:crypto";
import { invalid, quote } from "../base/status.ts";
import { BLANK_REQUEST, type InferRequest } from "../contract/inference.ts";
import { RecordingReader } from "../recording/reader.ts";
import { encodeRequest } from "../remote/messages.ts";
import { flatten } from "../tensor/payload.ts";
import { unpackStrings } from "../tensor/strings.ts";
import type { Tensor } from "../tensor/tensor.ts";

export const MAX_SAMPLE_BYTES = 128 * 2 ** 20;
const MAX_REQUESTS = 1024;
const MAX_CALIBRATION = 128;

export function bytesOf(tensors: readonly Tensor[]): number {
  return tensors.reduce((sum, { data }) => sum + data.length, 0);
}

export function encoded(model: string, request: InferRequest): Uint8Array {
  return encodeRequest({ model, version: -1, request, streaming: false });
}

/**
 * Distinct requests that the model answered: those whose digests are lowest, in that order. That is an even
 * sample of a recording of any length, shuffled, and the same each time.
 */
export async function recordedRequests(
  path: string,
  model: string,
  warn: (text: string) => void,
  abort: AbortSignal,
): Promise<InferRequest[]> {
  const reader = new RecordingReader(path);
  const others = new Set<string>();
  const kept: { digest: string; request: InferRequest }[] = [];
  let bytes = 0;
  for await (const record of reader) {
    abort.throwIfAborted();
    if (record.model !== model && others.size < 8) others.add(record.model);
    if (record.model !== model || record.responses.some(({ error }) => error)) continue;
    const { inputs, outputs, parameters } = record.request;
    const digest = digestOf(inputs, (input) => [input.shape.join(), flatten(input.data)]);
    const at = kept.findIndex((each) => each.digest >= digest);
    if (kept[at]?.digest === digest) continue;
    kept.splice(at < 0 ? kept.length : at, 0, {
      digest,
      request: { ...BLANK_REQUEST, inputs, outputs, parameters },
    });
    bytes += bytesOf(inputs);
    while (kept.length > MAX_REQUESTS || (bytes > MAX_SAMPLE_BYTES && kept.length > 1))
      bytes -= bytesOf(kept.pop()?.request.inputs ?? []);
  }
  if (reader.warning) warn(reader.warning);
  if (kept.length > 0) return kept.map(({ request }) => request);
  const remedy =
    others.size > 0
      ? `It has requests to ${[...others].map(quote).join(", ")}. For a step of an ensemble, tune the ensemble.`
      : "Record some, or leave --recording out to make up inputs.";
  throw invalid(`the recording ${quote(path)} has no answered request to model ${quote(model)}. ${remedy}`);
}

/** A quarter is for calibration, less any request that has a row in common with the others. */
export function splitRequests(
  requests: readonly InferRequest[],
  hasRows: boolean,
): { calibration: InferRequest[]; heldOut: InferRequest[] } {
  const count = Math.min(MAX_CALIBRATION, Math.floor(requests.length / 4));
  const heldOut = requests.slice(count);
  const rowsOf = ({ inputs }: InferRequest): string[] => (hasRows ? rowDigests(inputs) : []);
  const seen = new Set(heldOut.flatMap(rowsOf));
  const calibration = requests
    .slice(0, count)
    .filter((request) => !rowsOf(request).some((row) => seen.has(row)));
  return { calibration, heldOut };
}

function rowDigests(inputs: readonly Tensor[]): string[] {
  const rows = inputs[0]?.shape[0] ?? 0;
  const strings = new Map(
    inputs.map((input) => [input, input.datatype === "BYTES" && unpackStrings(input.data)]),
  );
  return Array.from({ length: rows }, (_, row) =>
    digestOf(inputs, (input) => {
      const elements = strings.get(input);
      const size = (elements || input.data).length / rows;
      const range = [row * size, (row + 1) * size] as const;
      return elements ? elements.slice(...range) : [flatten(input.data).subarray(...range)];
    }),
  );
}

function digestOf(inputs: readonly Tensor[], partsOf: (input: Tensor) => (string | Buffer)[]): string {
  const hash = createHash("sha256");
  for (const input of inputs.toSorted((a, b) => (a.name < b.name ? -1 : 1)))
    for (const part of [input.name, ...partsOf(input)]) hash.update(`${part.length}:`).update(part);
  return hash.digest("hex");
}
