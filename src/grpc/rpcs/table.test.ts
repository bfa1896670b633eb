import assert from "node:assert/strict";
import { test } from "node:test";
import { toJson } from "@bufbuild/protobuf";
import { API_GROUPS } from "../../access/access.ts";
import { invalid } from "../../base/status.ts";
import { GRPCInferenceService } from "../../generated/grpc_service_pb.ts";
import { Health, HealthCheckResponse_ServingStatus as Serving } from "../../generated/health_pb.ts";
import { MAX_SMALL_MESSAGE_BYTES } from "../router.ts";
import { framed, until } from "../testing/client.ts";
import { method, serve } from "../testing/serve.ts";
import { WATCH_PERIOD_US } from "./health.ts";
import { REFLECTION_METHODS } from "./reflection.ts";
import { RPCS } from "./table.ts";

const METHODS = [...GRPCInferenceService.methods, ...Health.methods, ...REFLECTION_METHODS];
const NAMED = { name: "m", version: "2" };
const REGION = { name: "r", key: "/k", offset: 8, byte_size: 16 };
const choice = (kind, value) => ({ parameterChoice: { case: kind, value } });

/** An RPC and its request; the operation that it calls, with its arguments and result; the response as JSON. */
const CASES = [
  ["serverLive", {}, "isLive", [], true, { live: true }],
  ["serverReady", {}, "isReady", [], true, { ready: true }],
  ["modelReady", NAMED, "isModelReady", ["m", "2"], true, { ready: true }],
  ["serverMetadata", {}, "serverMetadata", [], { extensions: ["a"] }, { extensions: ["a"] }],
  [
    "modelMetadata",
    NAMED,
    "modelMetadata",
    ["m", "2"],
    { inputs: [{ shape: [-1] }] },
    { inputs: [{ shape: ["-1"] }] },
  ],
  ["modelConfig", NAMED, "modelConfig", ["m", "2"], { maxBatchSize: 4 }, { config: { max_batch_size: 4 } }],
  [
    "modelStatistics",
    NAMED,
    "statistics",
    ["m", "2"],
    [{ inference_stats: { queue: { count: 2, ns: 2 ** 60 } }, response_stats: undefined }],
    { model_stats: [{ inference_stats: { queue: { count: "2", ns: `${2n ** 60n}` } } }] },
  ],
  [
    "repositoryIndex",
    { ready: true },
    "repositoryIndex",
    [true],
    [{ name: "m" }],
    { models: [{ name: "m" }] },
  ],
  [
    "repositoryModelLoad",
    { modelName: "m", parameters: { config: choice("stringParam", "{}") } },
    "loadModel",
    ["m", new Map([["config", "{}"]])],
    undefined,
    {},
  ],
  ["repositoryModelUnload", { modelName: "m" }, "unloadModel", ["m", new Map()], undefined, {}],
  [
    "systemSharedMemoryStatus",
    {},
    "sharedMemory.systemStatus",
    [""],
    [REGION],
    { regions: { r: { ...REGION, offset: "8", byte_size: "16" } } },
  ],
  [
    "systemSharedMemoryRegister",
    { ...REGION, offset: 8n, byteSize: 16n },
    "sharedMemory.registerSystem",
    [REGION],
    undefined,
    {},
  ],
  ["systemSharedMemoryUnregister", { name: "r" }, "sharedMemory.unregisterSystem", ["r"], undefined, {}],
  ["cudaSharedMemoryStatus", {}, "sharedMemory.cudaStatus", [""], [], {}],
  ["cudaSharedMemoryUnregister", { name: "r" }, "sharedMemory.unregisterCuda", ["r"], undefined, {}],
  [
    "traceSetting",
    { modelName: "m" },
    "tracing.get",
    ["m"],
    { a: "1" },
    { settings: { a: { value: ["1"] } } },
  ],
  [
    "traceSetting",
    { settings: { a: { value: ["1"] }, b: {} } },
    "tracing.update",
    ["", { a: ["1"], b: null }],
    { a: ["1", "2"] },
    { settings: { a: { value: ["1", "2"] } } },
  ],
  [
    "logSettings",
    {},
    "logging.get",
    [],
    { a: false, b: 1, c: "" },
    { settings: { a: { bool_param: false }, b: { uint32_param: 1 }, c: { string_param: "" } } },
  ],
  ["logSettings", { settings: { a: choice("boolParam", false) } }, "logging.update", [{ a: false }], {}, {}],
] as const;

for (const [name, fields, path, args, result, response] of CASES) {
  test(`${name} calls ${path}`, async (t) => {
    const operation = t.mock.fn(() => result);
    const operations = path.split(".").reduceRight((inner, key) => ({ [key]: inner }), operation);
    const found = await (await serve(t, { operations })).unary(method[name], fields).answer();
    assert.deepEqual(
      operation.mock.calls.map((call) => call.arguments),
      [args],
    );
    assert.deepEqual(toJson(method[name].output, found, { useProtoFieldName: true }), response);
  });
}

test("every method of the .proto files is served", () => {
  const paths = METHODS.map(({ parent, name }) => `/${parent.typeName}/${name}`);
  assert.deepEqual(RPCS.map(({ path }) => path).sort(), paths.sort());
});

test("bad requests get a status, and a fault of the service is INTERNAL", async (t) => {
  const registerCuda = () => {
    throw invalid("no CUDA");
  };
  const { unary, call } = await serve(t, { operations: { sharedMemory: { registerCuda } } });
  for (const [rpc, fields, code] of [
    [method.cudaSharedMemoryRegister, {}, "INVALID_ARG"],
    [method.repositoryIndex, { repositoryName: "other" }, "UNSUPPORTED"],
    [method.repositoryModelLoad, { parameters: { config: {} } }, "INVALID_ARG"],
    [method.systemSharedMemoryRegister, { offset: 2n ** 63n }, "INVALID_ARG"],
    [method.modelReady, { name: "m".repeat(MAX_SMALL_MESSAGE_BYTES) }, "RESOURCE_EXHAUSTED"],
    [method.serverMetadata, {}, "INTERNAL"],
  ]) {
    assert.equal(await unary(rpc, fields).code(), code, rpc.name);
  }
  assert.equal(
    await call(method.modelReady)
      .end(framed(Buffer.from([10, 9])))
      .code(),
    "INTERNAL",
  );
});

test("every method needs the key of its group, and no other", async (t) => {
  const restrictions = new Map(API_GROUPS.map((group) => [group, { header: `key-${group}`, value: "sun" }]));
  const { unary } = await serve(t, { restrictions });
  for (const rpc of METHODS)
    assert.match((await unary(rpc).ended).message, /restricted, expecting header 'key-/);
  assert.equal(
    await unary(method.serverLive, {}, { "key-health": "moon", "key-trace": "sun" }).code(),
    "UNAVAILABLE",
  );
  assert.equal(await unary(method.serverLive, {}, { "key-health": "sun" }).code(), "OK");
});

test("the standard health service follows readiness, and a watch ends at shutdown", async (t) => {
  const { unary, service, clock, frontend } = await serve(t);
  const watch = unary(Health.method.watch);
  await until(() => watch.messages.length === 1);
  for (const [ready, status] of [
    [false, Serving.NOT_SERVING],
    [true, Serving.SERVING],
  ]) {
    service.ready = ready;
    clock.advanceUs(WATCH_PERIOD_US);
    await until(() => watch.messages.at(-1).status === status);
    assert.equal((await unary(Health.method.check).answer()).status, status);
  }
  await frontend.drain();
  assert.equal(await watch.code(), "UNAVAILABLE");
  assert.deepEqual(
    watch.messages.map(({ status }) => Serving[status]),
    ["SERVING", "NOT_SERVING", "SERVING", "NOT_SERVING"],
  );
});
