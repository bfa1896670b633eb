import { type CallControl, NO_PARAMETERS } from "../../contract/inference.ts";
import type { ClientRequest, Receiver } from "../../service/api.ts";
import { type SubmitParts, submit } from "../inference/submit.ts";
import type { Exchange } from "../transport/exchange.ts";

export type Submission = Pick<ClientRequest, "model" | "id" | "inputs" | "outputs">;

/** To the model's highest version, which may be decoupled. */
export function submitToLatest(
  parts: SubmitParts,
  exchange: Exchange,
  { model: name, ...asked }: Submission,
  receive: Receiver["receive"],
): CallControl {
  return submit(parts, exchange, { name, version: "" }, { ...asked, parameters: NO_PARAMETERS }, true, {
    receive(model, response, final) {
      receive(model, response, final);
      if (final) exchange.letGo();
    },
  });
}
