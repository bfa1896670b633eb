import { BLANK_REQUEST, NO_PARAMETERS } from "../../contract/inference.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { encodeRecord } from "../encode.ts";
import type { RecordedRequest, TrafficRecord } from "../record.ts";
import { RecordingWriter } from "../writer.ts";

/** A request with one response, for a test to vary. */
export function recordOf(
  model: string,
  inputs: readonly Tensor[],
  outputs: readonly Tensor[],
  { request, ...rest }: Partial<Omit<TrafficRecord, "request">> & { request?: Partial<RecordedRequest> } = {},
): TrafficRecord {
  return {
    model,
    askedVersion: "",
    answeredVersion: "1",
    protocol: "HTTP",
    streaming: false,
    arrivedUs: 1_700_000_000_000_000,
    durationUs: 900,
    request: { ...BLANK_REQUEST, inputs, outputParameters: new Map(), ...request },
    responses: [{ afterUs: 900, outputs, parameters: NO_PARAMETERS, error: undefined }],
    cancelled: false,
    sequence: undefined,
    ...rest,
  };
}

export async function writeRecording(path: string, records: Iterable<TrafficRecord>): Promise<void> {
  const writer = await RecordingWriter.create(path);
  try {
    for (const record of records) await writer.append(encodeRecord(record));
  } catch (thrown) {
    await writer.abandon();
    throw thrown;
  }
  await writer.close();
}
