import { inferenceOver, type Send } from "../api/calls.ts";
import type { Server as EmbeddedServer, ServerOptions } from "../api/control.ts";
import { systemClock } from "../base/clock.ts";
import { Scope } from "../base/scope.ts";
import { StatusError, toStatus } from "../base/status.ts";
import { errorResponse, type InferResponse } from "../contract/inference.ts";
import { ByteBudget } from "../flow/budget.ts";
import { Client } from "../flow/client.ts";
import { ClientCall } from "../flow/client-call.ts";
import { sentParameters, sentVersion } from "../remote/sent.ts";
import { Server } from "../server/server.ts";
import type { Service } from "../service/api.ts";
import { copyOf } from "../tensor/payload.ts";
import { optionsOf } from "./server-options.ts";
import { StartLog } from "./start-log.ts";

/** It leaves the process to its host: no signal handler, no exit, and nothing left once it has closed. */
export async function startServer(given: ServerOptions): Promise<EmbeddedServer> {
  const { options, notices } = optionsOf(given);
  await using starting = new Scope();
  const log = starting.use(new StartLog(options.log));
  for (const notice of notices) log.info(notice);
  const server = await Server.listen(options, log);
  const { service } = server;
  starting.defer(async () => void (await server.stop()));
  await log.explaining(server.start());

  const owned = starting.move();
  async function close(): Promise<void> {
    await owned[Symbol.asyncDispose]();
    if (await server.stop()) return;
    throw new StatusError(
      "INTERNAL",
      `the server has closed, but had to cut work short after ${options.exitTimeoutSecs} s. ` +
        "End streams and sequences first, or raise --exit-timeout-secs.",
    );
  }
  return {
    ...inferenceOver(sendTo(service)),
    addresses: Object.fromEntries(
      Array.from(server.addresses, ([name, place]) => [name.toLowerCase(), place]),
    ),
    load: (model) => service.loadModel(model, new Map()),
    unload: (model) => service.unloadModel(model, new Map()),
    isReady: (model) => (model === undefined ? service.isReady() : service.isModelReady(model, "")),
    close,
    [Symbol.asyncDispose]: close,
  };
}

/** Its callers keep their requests and answers in their own memory, so they have no part in the budget. */
function sendTo(service: Service): Send {
  const budget = new ByteBudget(Number.POSITIVE_INFINITY, systemClock);
  return (outgoing, responder) => {
    const { model, request, streaming } = outgoing;
    const sent = {
      model,
      version: sentVersion(outgoing),
      id: request.id,
      // The request may wait in a queue while the caller fills its arrays anew.
      inputs: request.inputs.map((input) => ({ ...input, data: copyOf(input.data) })),
      outputs: request.outputs.map((name) => ({ name })),
      parameters: sentParameters(outgoing),
      forwarded: undefined,
      streaming,
    };
    const respond = (response: InferResponse | undefined, final: boolean): void => {
      responder.respond(response, final);
      if (final) client.close();
    };
    const fail = (thrown: unknown): void => respond(errorResponse(toStatus(thrown)), true);
    const client = new Client(budget, { disconnect: fail });
    try {
      const call = new ClientCall(client, { protocol: "GRPC", headers: {}, dropUpload: fail, fail });
      service.infer(call, sent, { respond });
    } catch (refusal) {
      fail(refusal);
    }
    return { cancel: () => client.close(), setPaused: (paused) => client.setBehind(paused) };
  };
}
