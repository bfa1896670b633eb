import { Leases } from "../../base/lease.ts";
import { Call } from "../../contract/call.ts";

/** Ties a call to a client's, as admission does. `start` stands for the model, and may throw to refuse. */
export function submit(clientCall, request, responder, model, start, accepted = new Leases()) {
  const call = new Call(request, {
    respond(response, final) {
      clientCall.respond(responder, response, final);
      if (final) clientCall.ended();
    },
  });
  clientCall.begin(call, accepted);
  clientCall.reached(call, model);
  try {
    start(call);
  } catch (refusal) {
    clientCall.ended();
    throw refusal;
  }
  return call;
}
