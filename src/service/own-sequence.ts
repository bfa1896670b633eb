import type { KeyUse } from "../access/key-use.ts";
import { StatusError, shorten } from "../base/status.ts";
import type { Call } from "../contract/call.ts";
import type { InferResponse, SequenceId } from "../contract/inference.ts";

/** Gives a client's call the id that its sequence has among models. The client goes on seeing its own. */
export function separateSequence(key: KeyUse, call: Call): void {
  const { request, responder } = call;
  const sent = request.sequenceId;
  if (sent === undefined) return;
  const given = key.sequenceId(sent, "client");
  if (given === sent) return;
  call.request = { ...request, sequenceId: given };
  call.responder = {
    respond: (response, final) => responder.respond(response && restored(response, given, sent), final),
  };
}

function restored(response: InferResponse, given: SequenceId, sent: SequenceId): InferResponse {
  const { error, parameters } = response;
  if (error?.message.includes(String(given))) {
    const message = error.message.replaceAll(String(given), () => shorten(String(sent)));
    return { ...response, error: new StatusError(error.code, message) };
  }
  if (parameters.get("sequence_id") !== given) return response;
  return { ...response, parameters: new Map(parameters).set("sequence_id", sent) };
}
