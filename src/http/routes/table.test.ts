import assert from "node:assert/strict";
import { test } from "node:test";
import { create } from "@bufbuild/protobuf";
import { API_GROUPS } from "../../access/access.ts";
import { ModelConfigSchema } from "../../generated/model_config_pb.ts";
import { refusal, start } from "../testing/rig.ts";

const region = { key: "/k", byte_size: 8 };
const load = { parameters: { config: "{}", "file:1/a": "aGk=" } };
const loaded = new Map(Object.entries({ config: "{}", "file:1/a": Buffer.from("hi") }));
const unload = { parameters: { unload_dependents: true } };
const unloaded = new Map([["unload_dependents", true]]);
const changes = { trace_level: ["OFF"], trace_rate: null, log_verbose_level: 2 };

/** The group, the request (a POST if it has a body), and the operation that it must reach. */
const CASES = [
  ["health", ["/v2/health/live"], ["isLive"]],
  ["health", ["/v2/health/ready"], ["isReady"]],
  ["health", ["/v2/models/a%20%C3%A9/versions/2/ready"], ["isModelReady", "a é", "2"]],
  ["metadata", ["/v2"], ["serverMetadata"]],
  ["metadata", ["/v2/models/ready?x=/config"], ["modelMetadata", "ready", ""]],
  ["model-config", ["/v2/models/m/versions/1/config"], ["modelConfig", "m", "1"]],
  ["statistics", ["/v2/models/stats"], ["statistics", "", ""]],
  ["statistics", ["/v2/models/m/stats"], ["statistics", "m", ""]],
  ["model-repository", ["/v2/repository/index", ""], ["repositoryIndex", false]],
  ["model-repository", ["/v2/repository/index", '\ufeff{\r\n\t"ready": true}'], ["repositoryIndex", true]],
  ["model-repository", ["/v2/repository/models/m/load", load], ["loadModel", "m", loaded]],
  ["model-repository", ["/v2/repository/models/m/unload", unload], ["unloadModel", "m", unloaded]],
  ["shared-memory", ["/v2/systemsharedmemory/status"], ["systemStatus", ""]],
  [
    "shared-memory",
    ["/v2/systemsharedmemory/region/r/register", region],
    ["registerSystem", { name: "r", offset: 0, ...region }],
  ],
  ["shared-memory", ["/v2/systemsharedmemory/region/r/unregister", ""], ["unregisterSystem", "r"]],
  ["shared-memory", ["/v2/cudasharedmemory/region/r/status"], ["cudaStatus", "r"]],
  ["shared-memory", ["/v2/cudasharedmemory/region/r/register", {}], ["registerCuda", "r"]],
  ["shared-memory", ["/v2/cudasharedmemory/unregister", ""], ["unregisterCuda", ""]],
  ["trace", ["/v2/trace/setting"], ["get", ""]],
  ["trace", ["/v2/models/m/trace/setting", changes], ["update", "m", changes]],
  ["logging", ["/v2/logging"], ["get"]],
  ["logging", ["/v2/logging", changes], ["update", changes]],
];

test("each route reaches its operation, and only with the key of its own group", async (t) => {
  const restrictions = API_GROUPS.map((group) => [group, { header: "key", value: group }]);
  const { service, get, post } = await start(t, { restrictions });
  const reached = [];
  for (const owner of [service, service.sharedMemory, service.tracing, service.logging]) {
    for (const [, , [name]] of CASES) {
      owner[name] = (...given) => {
        reached.push([name, ...given]);
        return name === "modelConfig" ? create(ModelConfigSchema) : [];
      };
    }
  }
  for (const [group, [path, body], expected] of CASES) {
    const send = (key) => (body === undefined ? get(path, { headers: { key } }) : post(path, body, { key }));
    assert.match(await refusal(send("inference")), /^403 .*'key'/, path);
    assert.equal((await send(group)).status, 200, path);
    assert.deepEqual(reached.splice(0), [expected]);
  }
  for (const kind of ["infer", "generate", "generate_stream"]) {
    assert.match(await refusal(post(`/v2/models/m/${kind}`, {}, { key: "health" })), /^403/);
  }
});

test("what is not ready gets 400", async (t) => {
  const { service, get } = await start(t);
  service.isReady = service.isModelReady = async () => false;
  const response = await get("/v2/health/ready");
  assert.deepEqual([response.status, await response.text()], [400, ""]);
  assert.equal(await refusal(get("/v2/models/m/ready")), "400 Model version not ready");
});

test("a wrong path, method or document is refused with the cause", async (t) => {
  const { get } = await start(t);
  for (const path of ["/models", "/v2/models", "/v2/models/m/versions/x", "/v2/health/lively"]) {
    assert.equal(await refusal(get(path)), "404 Not Found");
  }
  const wrong = await get("/v2/logging", { method: "DELETE" });
  assert.deepEqual([wrong.status, wrong.headers.get("Allow")], [405, "GET, POST"]);
  assert.match(await refusal(get("/v2/models/100%")), /^400 .*%25/);
});

test("a control document is checked before the service sees it", async (t) => {
  const { service, post } = await start(t);
  service.repositoryIndex = service.loadModel = service.sharedMemory.registerSystem = assert.fail;
  for (const [path, body, expected] of [
    ["repository/index", { ready: 1 }, /^400 .*'ready'/],
    ["repository/index", `{"ready":${"[".repeat(9999)}`, /^400 .*nested/],
    ["repository/models/m/load", { parameters: [] }, /^400 .*'parameters'/],
    ["repository/models/m/load", { parameters: { "file:a": "a!b" } }, /^400 .*'file:a' is not base64/],
    ["repository/models/m/load", { parameters: { "file:a": "aA==aA==" } }, /^400 .*base64/],
    ["repository/other/models/m/load", "", /^501 'repository_name'/],
    ["systemsharedmemory/region/r/register", { key: "/k" }, /^400 .*'byte_size'/],
    ["systemsharedmemory/region/r/register", { ...region, offset: -1 }, /^400 .*'offset'/],
  ]) {
    assert.match(await refusal(post(`/v2/${path}`, body)), expected);
  }
});
