import { invalid, quote, StatusError, unavailable } from "../../base/status.ts";
import type { SequenceId } from "../../contract/inference.ts";

function show(id: SequenceId): string {
  return typeof id === "string" ? quote(id) : String(id);
}

export function needsOneRow(model: string): StatusError {
  return invalid(
    `inference request to model '${model}' must specify batch-size 1 due to requirements of sequence ` +
      "batcher. Send each row as a request of its own.",
  );
}

export function needsId(model: string): StatusError {
  return invalid(
    `inference request to model '${model}' must specify a non-zero or non-empty correlation ID. ` +
      "Set the parameter sequence_id.",
  );
}

export function needsStart(model: string, id: SequenceId): StatusError {
  return invalid(
    `inference request for sequence ${show(id)} to model '${model}' must specify the START flag on the first ` +
      "request of the sequence. Set sequence_start; a sequence also ends when it is cancelled or has been " +
      "idle for max_sequence_idle_microseconds.",
  );
}

export function foundNoSlot(model: string): StatusError {
  return unavailable(
    `timeout of the corresponding sequence has been expired while it waited for a slot in model '${model}'. ` +
      "Retry later, add instances, or allow a longer timeout.",
  );
}

export function lostSlot(model: string): StatusError {
  return unavailable(
    `the sequence lost its slot in model '${model}', because its client read no answer while others waited. ` +
      "Read answers as they come, or allow a longer max_sequence_idle_microseconds.",
  );
}

export function wasCancelled(id: SequenceId): StatusError {
  return new StatusError("CANCELLED", `sequence ${show(id)} ended because one of its requests was cancelled`);
}
