import type { Outgoing } from "../api/calls.ts";
import { type Parameters, SEQUENCE_END, SEQUENCE_START } from "../contract/inference.ts";

/** As the protocol has them: a sequence, a priority and a timeout travel in reserved parameters. */
export function sentParameters({ request }: Outgoing): Parameters {
  const { parameters, priority, timeoutUs, sequenceId, flags } = request;
  if (sequenceId === undefined && !priority && !timeoutUs) return parameters;
  const sent = new Map(parameters);
  if (priority) sent.set("priority", BigInt(priority));
  if (timeoutUs) sent.set("timeout", BigInt(timeoutUs));
  if (sequenceId === undefined) return sent;
  return sent
    .set("sequence_id", sequenceId)
    .set("sequence_start", (flags & SEQUENCE_START) !== 0)
    .set("sequence_end", (flags & SEQUENCE_END) !== 0);
}

export function sentVersion({ version }: Outgoing): string {
  return version === -1 ? "" : String(version);
}
