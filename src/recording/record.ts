import type { StatusError } from "../base/status.ts";
import { type InferRequest, type Parameters, SEQUENCE_END, SEQUENCE_START } from "../contract/inference.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** One request with its answers. Every tensor in it has as much data as its shape says. */
export interface TrafficRecord {
  readonly model: string;
  /** As the client named it. Empty if it left the choice to the server. */
  readonly askedVersion: string;
  /** Empty if the server did not say. */
  readonly answeredVersion: string;
  /** "HTTP" or "GRPC". */
  readonly protocol: string;
  /** The client took any number of responses: a gRPC stream, or server-sent events. */
  readonly streaming: boolean;
  /** Since 1970. A file is in the order in which its requests ended, not in this one. */
  readonly arrivedUs: number;
  readonly durationUs: number;
  readonly request: RecordedRequest;
  /** In order, without the empty one that only ends a stream. */
  readonly responses: readonly RecordedResponse[];
  /** The client left before the end, so responses may be missing. */
  readonly cancelled: boolean;
  readonly sequence: SequenceStep | undefined;
}

/** Empty `outputs` means all. Data that came in shared memory is here by value. */
export interface RecordedRequest extends InferRequest {
  /** Of those among `outputs` that have any, such as `classification`. */
  readonly outputParameters: ReadonlyMap<string, Parameters>;
}

export interface RecordedResponse {
  /** Since the request arrived. */
  readonly afterUs: number;
  /** As the client got them: classes, if it asked for classes. */
  readonly outputs: readonly Tensor[];
  readonly parameters: Parameters;
  readonly error: StatusError | undefined;
}

export interface SequenceStep {
  /** Of one sequence in this file. Its id will not do: clients use ids again, and share them. */
  readonly number: number;
  /** From 0, in order of arrival. */
  readonly step: number;
}

export interface RecordedSequence {
  /** From the start, in order, up to the first that is missing or was cancelled. So they can always be replayed. */
  readonly steps: readonly TrafficRecord[];
  /** False if a bound or a stop cut it, or its client never ended it. */
  readonly whole: boolean;
}

/** The sequences among the records of one file. One whose start is missing is left out. */
export function sequencesOf(records: Iterable<TrafficRecord>): RecordedSequence[] {
  const byNumber = new Map<number, Map<number, TrafficRecord>>();
  for (const record of records) {
    if (!record.sequence) continue;
    const { number, step } = record.sequence;
    byNumber.set(number, (byNumber.get(number) ?? new Map()).set(step, record));
  }
  return [...byNumber.values()].flatMap((byStep) => {
    const steps: TrafficRecord[] = [];
    for (let next = byStep.get(0); next && !next.cancelled; next = byStep.get(steps.length)) steps.push(next);
    if (!((steps[0]?.request.flags ?? 0) & SEQUENCE_START)) return [];
    return [{ steps, whole: ((steps.at(-1)?.request.flags ?? 0) & SEQUENCE_END) !== 0 }];
  });
}
