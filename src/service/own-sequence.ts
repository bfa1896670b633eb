import type { KeyUse } from "../access/key-use.ts";
import { StatusError, shorten } from "../base/status.ts";
import type { Call } from "../contract/call.ts";
import type { InferResponse } from "../contract/inference.ts";

/**
 * Gives a client's call the id that its sequence has among models. If that is another, the client goes on seeing
 * its own: in responses, and in a refusal that has passed through the result.
 */
export function separateSequence(key: KeyUse, call: Call): ((error: StatusError) => StatusError) | undefined {
  const { request, responder } = call;
  const sent = request.sequenceId;
  if (sent === undefined) return undefined;
  const given = key.sequenceId(sent, "client");
  if (given === sent) return undefined;

  const restoreError = (error: StatusError): StatusError => {
    const message = error.message.replaceAll(String(given), () => shorten(String(sent)));
    return message === error.message ? error : new StatusError(error.code, message);
  };
  const restore = (response: InferResponse): InferResponse => {
    const { error, parameters } = response;
    if (error) return { ...response, error: restoreError(error) };
    if (parameters.get("sequence_id") !== given) return response;
    return { ...response, parameters: new Map(parameters).set("sequence_id", sent) };
  };
  call.request = { ...request, sequenceId: given };
  call.responder = { respond: (response, final) => responder.respond(response && restore(response), final) };
  return restoreError;
}
