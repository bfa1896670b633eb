import {
  create,
  type DescMessage,
  type DescMethodUnary,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import type { Channel } from "./channel.ts";
import { startRpc } from "./rpc.ts";

/** A gRPC call with one message each way. */
export function ask<Input extends DescMessage, Output extends DescMessage>(
  channel: Channel,
  { name, input, output }: DescMethodUnary<Input, Output>,
  fields: MessageInitShape<Input>,
): Promise<MessageShape<Output>> {
  return new Promise((resolve, reject) => {
    let answer = create(output);
    startRpc(channel, name, toBinary(input, create(input, fields)), {
      message: (bytes) => {
        answer = fromBinary(output, bytes);
      },
      end: (error) => (error ? reject(error) : resolve(answer)),
    });
  });
}
