import { inferenceOver, type Send } from "../api/calls.ts";
import type { Client, ClientOptions } from "../api/control.ts";
import { errorResponse, type InferResponse } from "../contract/inference.ts";
import { GRPCInferenceService } from "../generated/grpc_service_pb.ts";
import { ask } from "../remote/ask.ts";
import { Channel } from "../remote/channel.ts";
import { decodeResponse, decodeStreamResponse, encodeRequest } from "../remote/messages.ts";
import { startRpc } from "../remote/rpc.ts";

const METHODS = GRPCInferenceService.method;

/** It speaks gRPC, the one protocol in which Triton streams tensors. */
export async function connect(address: string, options: ClientOptions): Promise<Client> {
  // So that a stream's error comes with its code.
  const channel = new Channel(address, {
    ...options,
    headers: { ...options.headers, triton_grpc_error: "true" },
  });
  await channel.open();
  const close = async (): Promise<void> => channel.close();
  return {
    ...inferenceOver(sendOver(channel)),
    load: async (modelName) => void (await ask(channel, METHODS.repositoryModelLoad, { modelName })),
    unload: async (modelName) => void (await ask(channel, METHODS.repositoryModelUnload, { modelName })),
    isReady: async (name) => {
      const answer =
        name === undefined
          ? ask(channel, METHODS.serverReady, {})
          : ask(channel, METHODS.modelReady, { name });
      return (await answer).ready;
    },
    close,
    [Symbol.asyncDispose]: close,
  };
}

function sendOver(channel: Channel): Send {
  return (call, responder) => {
    const { name } = call.streaming ? METHODS.modelStreamInfer : METHODS.modelInfer;
    // The one response of a plain call waits for its status, so that reading it has nothing to cancel.
    let only: InferResponse | undefined;
    return startRpc(channel, name, encodeRequest(call), {
      message: (bytes) => {
        if (call.streaming) responder.respond(decodeStreamResponse(bytes), false);
        else only = decodeResponse(bytes);
      },
      end: (error) => responder.respond(error ? errorResponse(error) : only, true),
    });
  };
}
