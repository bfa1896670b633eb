import type { Outgoing } from "../api/calls.ts";
import { type Parameters, SEQUENCE_END, SEQUENCE_START } from "../contract/inference.ts";

/** As the protocol has them: a sequence travels in reserved parameters. */
export function sentParameters({ request }: Outgoing): Parameters {
  const { parameters, sequenceId, flags } = request;
  if (sequenceId === undefined) return parameters;
  return new Map(parameters)
    .set("sequence_id", sequenceId)
    .set("sequence_start", (flags & SEQUENCE_START) !== 0)
    .set("sequence_end", (flags & SEQUENCE_END) !== 0);
}

export function sentVersion({ version }: Outgoing): string {
  return version === -1 ? "" : String(version);
}
