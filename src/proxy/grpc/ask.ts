import type { ClientHttp2Session } from "node:http2";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { ModelConfigRequestSchema, ModelConfigResponseSchema } from "../../generated/grpc_service_pb.ts";
import { PREFIX_BYTES, prefixOf } from "../../grpc/wire/writer.ts";
import { growthLimit } from "../backlog.ts";

export const SERVICE = "/inference.GRPCInferenceService";

export type Headers = Readonly<Record<string, string | string[] | undefined>>;

/** Asks with the credentials of a client's call, and closes the session. Throws if the upstream does not say. */
export async function askIsDecoupled(
  session: ClientHttp2Session,
  ofClient: Headers,
  name: string,
  version: string,
  signal: AbortSignal,
): Promise<boolean> {
  try {
    const headers = Object.fromEntries(
      Object.entries(ofClient).filter(([header]) => !header.startsWith("grpc-")),
    );
    const call = session.request({ ...headers, ":path": `${SERVICE}/ModelConfig` }, { signal });
    const question = toBinary(ModelConfigRequestSchema, create(ModelConfigRequestSchema, { name, version }));
    call.end(Buffer.concat([prefixOf(question.length, false), question]));
    const grow = growthLimit();
    const pieces: Buffer[] = [];
    for await (const piece of call) {
      grow(piece.length);
      pieces.push(piece);
    }
    const answer = Buffer.concat(pieces);
    const message =
      answer[0] === 0 ? fromBinary(ModelConfigResponseSchema, answer.subarray(PREFIX_BYTES)) : undefined;
    if (!message?.config) throw new Error("the upstream does not give the model's configuration");
    return message.config.modelTransactionPolicy?.decoupled ?? false;
  } finally {
    session.destroy();
  }
}
