import type { Service } from "../../service/api.ts";
import type { Steps } from "../../tensor/json/steps.ts";
import type { Exchange } from "../transport/exchange.ts";

/** For steps that begin by reading a model's description. In on-demand mode they wait for its load. */
export function* withModel(
  { onDemand }: Service,
  exchange: Exchange,
  name: string,
  steps: () => Steps<void> | void,
): Steps<void> {
  if (!onDemand?.mustLoad(name)) {
    yield* steps() ?? [];
    return;
  }
  exchange.work = onDemand.whenLoaded(
    name,
    () => {
      exchange.work = undefined;
      // Without a pause, in which the server could stop taking a request that it has accepted.
      Array.from(steps() ?? []);
    },
    (refusal) => exchange.fail(refusal),
  );
}
