import { BLANK_REQUEST, NO_PARAMETERS } from "../../contract/inference.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { RecordedRequest, TrafficRecord } from "../record.ts";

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
