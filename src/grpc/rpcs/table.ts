import type { DescMessage, DescMethod } from "@bufbuild/protobuf";
import type { ApiGroup, Rule } from "../../access/access.ts";
import { allowedOf } from "../../access/key-use.ts";
import { GRPCInferenceService } from "../../generated/grpc_service_pb.ts";
import { Health } from "../../generated/health_pb.ts";
import type { HandlerFactory } from "./context.ts";
import { type Method, type Operation, unary } from "./generated.ts";
import { HealthWatch, health } from "./health.ts";
import { modelInfer } from "./model-infer.ts";
import { ModelStreamInfer } from "./model-stream-infer.ts";
import {
  byteCount,
  controlParameters,
  fromDocument,
  logSettings,
  requireNoRepository,
  traceSetting,
} from "./operations.ts";
import { REFLECTION_METHODS, Reflection } from "./reflection.ts";

export interface Rpc extends Rule {
  readonly path: string;
  /** Its message may name a model, so the rule is applied once that has been read. */
  readonly namesModel?: boolean;
  /** Whether a request may hold tensors or files. The others have a small limit of their own. */
  readonly takesBulk: boolean;
  readonly handler: HandlerFactory;
}

type Named = Pick<DescMethod, "name" | "parent">;

function rpc(method: Named, group: ApiGroup, handler: HandlerFactory): Rpc {
  return { path: `/${method.parent.typeName}/${method.name}`, group, takesBulk: false, handler };
}

function simple<Input extends DescMessage, Output extends DescMessage>(
  method: Named & Method<Input, Output>,
  group: ApiGroup,
  operation: Operation<NoInfer<Input>, NoInfer<Output>>,
  { keepsToList = false }: Pick<Rule, "keepsToList"> = {},
): Rpc {
  const handler = unary(method, { group, keepsToList }, operation);
  return { ...rpc(method, group, handler), keepsToList, namesModel: true };
}

function bulk(plain: Rpc): Rpc {
  return { ...plain, takesBulk: true };
}

const KEEPS_TO_LIST = { keepsToList: true } as const;

const { method } = GRPCInferenceService;

export const RPCS: readonly Rpc[] = [
  bulk({ ...rpc(method.modelInfer, "inference", modelInfer), ...KEEPS_TO_LIST }),
  bulk({
    ...rpc(
      method.modelStreamInfer,
      "inference",
      (exchange, context) => new ModelStreamInfer(exchange, context),
    ),
    ...KEEPS_TO_LIST,
  }),

  simple(Health.method.check, "health", health),
  rpc(Health.method.watch, "health", (exchange, context) => new HealthWatch(exchange, context)),
  simple(method.serverLive, "health", (service) => ({ live: service.isLive() })),
  simple(method.serverReady, "health", async (service) => ({ ready: await service.isReady() })),
  simple(method.modelReady, "health", async (service, { name, version }) => ({
    ready: await service.isModelReady(name, version),
  })),

  simple(
    method.serverMetadata,
    "metadata",
    (service) => fromDocument(method.serverMetadata.output, service.serverMetadata()),
    KEEPS_TO_LIST,
  ),
  simple(method.modelMetadata, "metadata", async (service, { name, version }) =>
    fromDocument(method.modelMetadata.output, await service.modelMetadata(name, version)),
  ),
  ...REFLECTION_METHODS.map((info) => ({
    ...rpc(info, "metadata", (exchange) => new Reflection(exchange)),
    ...KEEPS_TO_LIST,
  })),
  simple(method.modelConfig, "model-config", async (service, { name, version }) => ({
    config: await service.modelConfig(name, version),
  })),
  simple(
    method.modelStatistics,
    "statistics",
    (service, { name, version }, key) => {
      if (name !== "") key?.permit(name);
      return fromDocument(method.modelStatistics.output, {
        model_stats: allowedOf(key, service.statistics(name, version)),
      });
    },
    KEEPS_TO_LIST,
  ),

  simple(
    method.repositoryIndex,
    "model-repository",
    async (service, request, key) => {
      requireNoRepository(request);
      return { models: allowedOf(key, await service.repositoryIndex(request.ready)) };
    },
    KEEPS_TO_LIST,
  ),
  bulk(
    simple(method.repositoryModelLoad, "model-repository", async (service, request, key) => {
      await service.loadModel(request.modelName, controlParameters(request, key));
      return {};
    }),
  ),
  simple(method.repositoryModelUnload, "model-repository", async (service, request, key) => {
    await service.unloadModel(request.modelName, controlParameters(request, key));
    return {};
  }),

  simple(method.systemSharedMemoryStatus, "shared-memory", ({ sharedMemory }, { name }) =>
    fromDocument(method.systemSharedMemoryStatus.output, {
      regions: Object.fromEntries(sharedMemory.systemStatus(name).map((region) => [region.name, region])),
    }),
  ),
  simple(method.systemSharedMemoryRegister, "shared-memory", ({ sharedMemory }, request) => {
    sharedMemory.registerSystem({
      name: request.name,
      key: request.key,
      offset: byteCount(request.offset, "offset"),
      byte_size: byteCount(request.byteSize, "byte_size"),
    });
    return {};
  }),
  simple(method.systemSharedMemoryUnregister, "shared-memory", ({ sharedMemory }, { name }) => {
    sharedMemory.unregisterSystem(name);
    return {};
  }),
  simple(method.cudaSharedMemoryStatus, "shared-memory", ({ sharedMemory }, { name }) => {
    sharedMemory.cudaStatus(name);
    return {};
  }),
  simple(method.cudaSharedMemoryRegister, "shared-memory", ({ sharedMemory }, { name }) =>
    sharedMemory.registerCuda(name),
  ),
  simple(method.cudaSharedMemoryUnregister, "shared-memory", ({ sharedMemory }, { name }) => {
    sharedMemory.unregisterCuda(name);
    return {};
  }),

  simple(method.traceSetting, "trace", traceSetting),
  simple(method.logSettings, "logging", logSettings),
];
