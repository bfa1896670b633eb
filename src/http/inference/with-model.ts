import type { Steps } from "../../base/steps.ts";
import type { Admission, Service } from "../../service/api.ts";
import type { Exchange } from "../transport/exchange.ts";

/** For steps that begin by reading a model's description. In on-demand mode they wait for its load. */
export function* withModel(
  { onDemand }: Service,
  exchange: Exchange,
  name: string,
  steps: Steps<void>,
): Steps<void> {
  if (!onDemand?.mustLoad(name)) return yield* steps;
  exchange.work = onDemand.whenLoaded(
    name,
    (admission) => {
      // An exchange that closes drops its steps where they are.
      exchange.work = { cancel: () => admission[Symbol.dispose]() };
      exchange.run(admitted(admission, steps));
    },
    (refusal) => exchange.fail(refusal),
  );
}

function* admitted(admission: Admission, steps: Steps<void>): Steps<void> {
  using _held = admission;
  while (!admission.resume(() => steps.next()).done) yield;
}
