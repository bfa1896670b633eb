import {
  type DescEnum,
  type DescFile,
  type DescMessage,
  type MessageInitShape,
  toBinary,
} from "@bufbuild/protobuf";
import { FileDescriptorProtoSchema } from "@bufbuild/protobuf/wkt";
import { quote } from "../../base/status.ts";
import type { ClientCall } from "../../flow/client-call.ts";
import { GRPCInferenceService } from "../../generated/grpc_service_pb.ts";
import { Health } from "../../generated/health_pb.ts";
import { ServerReflection, type ServerReflectionRequest } from "../../generated/reflection_pb.ts";
import { ServerReflection as AlphaReflection } from "../../generated/reflection_v1alpha_pb.ts";
import type { Payload } from "../../tensor/payload.ts";
import { OK, STATUS } from "../status.ts";
import type { Exchange, Handler } from "../transport/exchange.ts";
import { decode, encode } from "./generated.ts";

export const REFLECTION_METHODS = [ServerReflection, AlphaReflection].map(
  ({ method }) => method.serverReflectionInfo,
);

const SERVICES = [GRPCInferenceService, Health, ServerReflection, AlphaReflection];
const { input, output } = ServerReflection.method.serverReflectionInfo;

type Answer = NonNullable<MessageInitShape<typeof output>["messageResponse"]>;

/** One stream of questions about the services, in either version of the protocol. */
export class Reflection implements Handler {
  readonly #exchange: Exchange;
  readonly #files = [...new Set(SERVICES.flatMap(({ file }) => withImports(file)))];

  constructor(exchange: Exchange) {
    this.#exchange = exchange;
  }

  message(bytes: Payload, call: ClientCall): undefined {
    try {
      const request = decode(input, bytes);
      const response = {
        validHost: request.host,
        originalRequest: request,
        messageResponse: this.#answer(request),
      };
      this.#exchange.outbox.send(encode(output, response), undefined);
      this.#adjust();
    } catch (failure) {
      this.#exchange.fail(failure);
    }
    call.close();
  }

  inputEnded(failure: Error | undefined): void {
    if (failure) this.#exchange.fail(failure);
    else this.#exchange.outbox.finish(OK);
  }

  flowChanged(): void {
    queueMicrotask(() => this.#adjust());
  }

  #adjust(): void {
    this.#exchange.inbox.setPaused(this.#exchange.client.isBehind);
  }

  #answer({ messageRequest: { case: kind, value } }: ServerReflectionRequest): Answer {
    switch (kind) {
      case "listServices":
        return {
          case: "listServicesResponse",
          value: { service: SERVICES.map(({ typeName }) => ({ name: typeName })) },
        };
      case "fileByFilename":
        return (
          described(this.#files.find(({ proto }) => proto.name === value)) ?? notFound(`file ${quote(value)}`)
        );
      case "fileContainingSymbol":
        return described(this.#fileOf(value)) ?? notFound(`symbol ${quote(value)}`);
      case "allExtensionNumbersOfType":
        if (!this.#fileOf(value)) return notFound(`type ${quote(value)}`);
        return { case: "allExtensionNumbersResponse", value: { baseTypeName: value } };
      case "fileContainingExtension":
        return notFound(`extension of ${quote(value.containingType)}`);
      default:
        return failed(STATUS.INVALID_ARG, "the request asks nothing. Set one field of message_request.");
    }
  }

  #fileOf(symbol: string): DescFile | undefined {
    return this.#files.find((file) => symbolsOf(file).has(symbol));
  }
}

const symbols = new WeakMap<DescFile, ReadonlySet<string>>();

function symbolsOf(file: DescFile): ReadonlySet<string> {
  const found =
    symbols.get(file) ??
    new Set([
      ...file.services.flatMap(({ typeName, methods }) => withMembers(typeName, methods)),
      ...[...file.messages, ...file.enums].flatMap(symbolsIn),
    ]);
  symbols.set(file, found);
  return found;
}

function symbolsIn(type: DescMessage | DescEnum): string[] {
  if (type.kind === "enum") return [type.typeName];
  const nested = [...type.nestedMessages, ...type.nestedEnums].flatMap(symbolsIn);
  return [...withMembers(type.typeName, [...type.fields, ...type.oneofs]), ...nested];
}

function withMembers(typeName: string, members: readonly { readonly name: string }[]): string[] {
  return [typeName, ...members.map(({ name }) => `${typeName}.${name}`)];
}

function withImports(file: DescFile): DescFile[] {
  return [file, ...file.dependencies.flatMap(withImports)];
}

const descriptors = new WeakMap<DescFile, Uint8Array>();

function descriptorOf(file: DescFile): Uint8Array {
  const bytes = descriptors.get(file) ?? toBinary(FileDescriptorProtoSchema, file.proto);
  descriptors.set(file, bytes);
  return bytes;
}

function described(file: DescFile | undefined): Answer | undefined {
  return (
    file && {
      case: "fileDescriptorResponse",
      value: { fileDescriptorProto: withImports(file).map(descriptorOf) },
    }
  );
}

function notFound(what: string): Answer {
  return failed(STATUS.NOT_FOUND, `the server has no ${what}.`);
}

function failed(errorCode: number, errorMessage: string): Answer {
  return { case: "errorResponse", value: { errorCode, errorMessage } };
}
