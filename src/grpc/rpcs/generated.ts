import {
  create,
  type DescMessage,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import type { Rule } from "../../access/access.ts";
import type { KeyUse } from "../../access/key-use.ts";
import { invalid, messageOf } from "../../base/status.ts";
import type { ClientCall } from "../../flow/client-call.ts";
import type { Service } from "../../service/api.ts";
import { flatten, type Payload } from "../../tensor/payload.ts";
import { noRequest, OK } from "../status.ts";
import type { Exchange, Handler } from "../transport/exchange.ts";
import { MAX_ENTRIES } from "../wire/infer-request.ts";
import { malformed, Reader } from "../wire/reader.ts";
import { prefixOf } from "../wire/writer.ts";
import type { HandlerFactory } from "./context.ts";

// Calls that are off the hot path, and so use the generated code.

export function decode<Schema extends DescMessage>(schema: Schema, bytes: Payload): MessageShape<Schema> {
  // The generated code makes an object for each field, with no limit.
  const reader = new Reader(bytes);
  for (let fields = 0; reader.left > 0; fields++) {
    if (fields === MAX_ENTRIES)
      throw invalid(`a request may have at most ${MAX_ENTRIES} fields and parameters.`);
    reader.skip(reader.tag());
  }
  try {
    return fromBinary(schema, flatten(bytes), { readUnknownFields: false });
  } catch (error) {
    throw malformed(messageOf(error));
  }
}

/** With its prefix. */
export function encode<Schema extends DescMessage>(schema: Schema, init: MessageInitShape<Schema>): Payload {
  const bytes = toBinary(schema, create(schema, init));
  return Buffer.concat([prefixOf(bytes.length, false), bytes]);
}

export interface Method<Input extends DescMessage, Output extends DescMessage> {
  readonly input: Input;
  readonly output: Output;
}

export type Operation<Input extends DescMessage, Output extends DescMessage> = (
  service: Service,
  request: MessageShape<Input>,
  key: KeyUse | undefined,
) => MessageInitShape<Output> | Promise<MessageInitShape<Output>>;

/** In a request about shared memory, `name` is a region's. */
function modelOf(schema: DescMessage, { name, modelName }: Readonly<Record<string, unknown>>): string {
  return String((schema.name.startsWith("Model") ? name : modelName) ?? "");
}

/** An operation that has begun runs to its end, even if the client leaves. */
export function unary<Input extends DescMessage, Output extends DescMessage>(
  { input, output }: Method<Input, Output>,
  rule: Rule,
  operation: Operation<Input, Output>,
): HandlerFactory {
  return (exchange: Exchange, { service }): Handler => {
    async function answer(bytes: Payload, call: ClientCall): Promise<void> {
      using _held = call.hold();
      exchange.inbox.close();
      try {
        const request = decode(input, bytes);
        if (exchange.record) exchange.record.model = modelOf(input, request);
        call.key?.permitRoute(rule, modelOf(input, request));
        exchange.outbox.finish(OK, encode(output, await operation(service, request, call.key)));
      } catch (failure) {
        exchange.fail(failure);
      }
    }
    return {
      message: (bytes, call) => void answer(bytes, call),
      inputEnded: (failure) => exchange.fail(failure ?? noRequest()),
    };
  };
}
