import { invalid } from "../../base/status.ts";
import {
  NO_PARAMETERS,
  type Parameters,
  type ParameterValue,
  SEQUENCE_END,
  SEQUENCE_START,
  type SequenceId,
} from "../../contract/inference.ts";

/** A request's place in a sequence. It travels with the tensors from step to step. */
export interface SequenceMark {
  readonly sequenceId: SequenceId | undefined;
  readonly flags: number;
}

/** A step's response may set the mark of the steps after it, to turn a stream into a sequence. */
export function markAfter(mark: SequenceMark, parameters: Parameters): SequenceMark {
  if (parameters.size === 0) return mark;
  const id = parameters.get("sequence_id");
  const start = parameters.get("sequence_start");
  const end = parameters.get("sequence_end");
  if (id === undefined && start === undefined && end === undefined) return mark;
  if (typeof id === "boolean" || typeof id === "number") {
    throw invalid("the response parameter 'sequence_id' must be an integer or a string");
  }
  if (typeof (start ?? false) !== "boolean" || typeof (end ?? false) !== "boolean") {
    throw invalid("the response parameters 'sequence_start' and 'sequence_end' must be booleans");
  }
  return {
    sequenceId: id ?? mark.sequenceId,
    flags: (start ? SEQUENCE_START : 0) | (end ? SEQUENCE_END : 0),
  };
}

export function parametersOf({ sequenceId, flags }: SequenceMark): Parameters {
  if (sequenceId === undefined) return NO_PARAMETERS;
  return new Map<string, ParameterValue>([
    ["sequence_id", sequenceId],
    ["sequence_start", (flags & SEQUENCE_START) !== 0],
    ["sequence_end", (flags & SEQUENCE_END) !== 0],
  ]);
}
