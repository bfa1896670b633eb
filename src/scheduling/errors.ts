import { invalid, type StatusError, unavailable } from "../base/status.ts";
import type { SchedulerHost } from "../contract/scheduler.ts";

export function queueIsFull(
  host: SchedulerHost,
  limit = host.maxQueuedCalls,
  setting = "--max-queued-requests",
): StatusError {
  return unavailable(
    `Exceeds maximum queue size: model '${host.modelName}' lets ${limit} requests wait. ` +
      `Retry later, add instances, or raise ${setting}.`,
  );
}

export function cannotReschedule(host: SchedulerHost): StatusError {
  return invalid(
    "Request is released with TRITONSERVER_REQUEST_RELEASE_RESCHEDULE, while the model is not configured to " +
      `handle such a flag. Add 'sequence_batching { iterative_sequence: true }' to model '${host.modelName}'.`,
  );
}

export function hasStopped(host: SchedulerHost): StatusError {
  return unavailable(
    `model '${host.modelName}' was unloaded before the request could run. Load it, then retry.`,
  );
}
