import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { connect } from "node:http2";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { ServerLog } from "../base/server-log.ts";
import { parseCommandLine } from "../cli/parse.ts";
import { GRPCInferenceService } from "../generated/grpc_service_pb.ts";
import { Health } from "../generated/health_pb.ts";
import { REFLECTION_METHODS } from "../grpc/rpcs/reflection.ts";
import { RPCS } from "../grpc/rpcs/table.ts";
import { httpRoutes } from "../http/frontend.ts";
import { connect as connectClient } from "../library/client.ts";
import { Server } from "./server.ts";

// Who may use what. This is written out apart from the server's own tables, so that a new route or RPC
// fails here until someone has decided about it.
const MODEL = "/v2/models/{name}[/versions/{version}]";
const REPOSITORY = "/v2/repository[/{repository}]";
const ROUTES = {
  anyone: [
    "GET /v2/health/live",
    "GET /v2/health/ready",
    "GET /health/ready",
    "GET [/models/{name}]/health",
    `GET ${MODEL}/ready`,
    "GET /",
    "GET /console/assets/{name}",
  ],
  inference: [
    ...["infer", "generate", "generate_stream"].map((verb) => `POST ${MODEL}/${verb}`),
    ...["/v2", MODEL, `${MODEL}/config`, `${MODEL}/stats`, "/v2/models/stats"].map((path) => `GET ${path}`),
    ...["embeddings", "completions", "chat/completions", "responses"].map((path) => `POST /v1/${path}`),
    ...[
      "/v1/audio/transcriptions",
      "/v1/audio/translations",
      "/v1/rerank",
      "/v2/rerank",
      "/",
      "/models/{name}",
    ].map((path) => `POST ${path}`),
    ...["rerank", "embed", "similarity", "predict", "tokenize"].map(
      (path) => `POST [/models/{name}]/${path}`,
    ),
    "GET [/models/{name}]/info",
    "GET /openapi.json",
    "GET /console/internal/activity",
    "GET /console/internal/models/{name}/versions/{version}/config",
    "GET /console/internal/models/{name}/versions/{version}/use",
    "GET /v1/models",
    "GET /v1/models[/{repository}]/{name}",
  ],
  admin: [
    "GET /console/internal/index",
    "GET /console/internal/models/{name}/dependents",
    "GET /console/internal/models/{name}/failures",
    ...["GET", "POST", "DELETE"].map((verb) => `${verb} /v2/models/{name}/traffic`),
    "GET /v2[/models/{name}]/slow_requests",
    "GET /v2/slow_requests/{id}",
    "POST /v1/models/{name}/load",
    "POST /v1/models/{name}/unload",
    ...["index", "models/{name}/load", "models/{name}/unload"].map((path) => `POST ${REPOSITORY}/${path}`),
    ...["system", "cuda"].flatMap((kind) => [
      `GET /v2/${kind}sharedmemory[/region/{name}]/status`,
      `POST /v2/${kind}sharedmemory/region/{name}/register`,
      `POST /v2/${kind}sharedmemory[/region/{name}]/unregister`,
    ]),
    ...["GET", "POST"].flatMap((verb) => [
      `${verb} /v2[/models/{name}]/trace/setting`,
      `${verb} /v2/logging`,
    ]),
  ],
};
const METHODS = {
  anyone: ["Check", "Watch", "ServerLive", "ServerReady", "ModelReady"],
  inference: [
    "ModelInfer",
    "ModelStreamInfer",
    "ServerMetadata",
    "ModelMetadata",
    "ModelConfig",
    "ModelStatistics",
    ...["v1", "v1alpha"].map(() => "ServerReflectionInfo"),
  ],
  admin: [
    ...["Index", "ModelLoad", "ModelUnload"].map((verb) => `Repository${verb}`),
    ...["Status", "Register", "Unregister"].flatMap((verb) => [
      `SystemSharedMemory${verb}`,
      `CudaSharedMemory${verb}`,
    ]),
    "TraceSetting",
    "LogSettings",
  ],
};

const KEYS = { none: undefined, wrong: "w".repeat(32), inference: "i".repeat(32), admin: "a".repeat(32) };
/** For each of KEYS in turn. */
const OUTCOMES = {
  anyone: ["in", "in", "in", "in"],
  inference: ["unknown", "unknown", "in", "in"],
  admin: ["unknown", "unknown", "denied", "in"],
};
const APP = "https://app.example.com";

const folder = mkdtempSync(join(tmpdir(), "despina-access-"));
mkdirSync(join(folder, "models"));
for (const role of ["inference", "admin"]) writeFileSync(join(folder, role), KEYS[role]);
const { options } = parseCommandLine([
  `--model-repository=${folder}/models`,
  ...["--model-control-mode=explicit", "--allow-metrics=false", "--log-info=false", "--log-error=false"],
  ...["http", "grpc"].flatMap((name) => [`--${name}-address=127.0.0.1`, `--${name}-port=0`]),
  `--api-key-file=${folder}/inference`,
  `--admin-key-file=${folder}/admin`,
  "--allowed-origin=HTTPS://App.Example.com:443/",
]);
const server = await Server.listen(options, new ServerLog(options.log));
await server.start();
const session = connect(`http://${server.addresses.get("gRPC")}`);
after(async () => {
  session.destroy();
  await server.stop();
  rmSync(folder, { recursive: true });
});

const bearer = (key) => (key ? { authorization: `Bearer ${key}` } : {});
const listed = (rules) => Object.entries(rules).flatMap(([who, names]) => names.map((name) => [name, who]));

/** With the optional parts of each path, and without them. */
const REQUESTS = listed(ROUTES).flatMap(([route, who]) =>
  ["", "$1"].map((part) => [
    ...route
      .replace(/\[(.*?)\]/g, part)
      .replace(/\{\w+\}/g, "1")
      .split(" "),
    who,
  ]),
);

async function send(method, path, headers) {
  const response = await fetch(`http://${server.addresses.get("HTTP")}${path}`, { method, headers });
  return { status: response.status, headers: response.headers, text: await response.text() };
}

/** A refusal is a status in the first headers. */
function grpcStatus(path, headers) {
  const stream = session.request({
    ":method": "POST",
    ":path": path,
    "content-type": "application/grpc",
    ...headers,
  });
  stream.end(Buffer.alloc(5));
  return new Promise((resolve, reject) => {
    stream.on("error", reject).on("response", (first) => {
      resolve(first["grpc-status"]);
      stream.destroy();
    });
  });
}

test("every route and every RPC has a rule here", () => {
  const namesIn = (rules) => Object.values(rules).flat().sort();
  const routes = httpRoutes(server.service, options.http, {}).map(({ method, path }) => `${method} ${path}`);
  assert.deepEqual(routes.sort(), namesIn(ROUTES));
  assert.deepEqual(RPCS.map(({ path }) => path.split("/")[2]).sort(), namesIn(METHODS));
  const declared = [...GRPCInferenceService.methods, ...Health.methods, ...REFLECTION_METHODS].map(
    ({ name }) => name,
  );
  assert.deepEqual(declared.sort(), namesIn(METHODS));
});

test("each route lets in those of its rule", async () => {
  for (const [method, path, who] of REQUESTS) {
    const answers = await Promise.all(Object.values(KEYS).map((key) => send(method, path, bearer(key))));
    const outcomes = answers.map(({ status }) => ({ 401: "unknown", 403: "denied" })[status] ?? "in");
    assert.deepEqual(outcomes, OUTCOMES[who], `${method} ${path}`);
    for (const { status, headers, text } of answers) {
      assert.doesNotMatch(text, /(\w)\1{31}|"Not Found"|Method Not Allowed/);
      assert.equal(headers.get("www-authenticate"), status === 401 ? "Bearer" : null);
    }
  }
});

test("each RPC lets in those of its rule", async () => {
  const rules = new Map(listed(METHODS));
  for (const { path } of RPCS) {
    const statuses = await Promise.all(Object.values(KEYS).map((key) => grpcStatus(path, bearer(key))));
    const outcomes = statuses.map((status) => ({ 16: "unknown", 7: "denied" })[status] ?? "in");
    assert.deepEqual(outcomes, OUTCOMES[rules.get(path.split("/")[2])], path);
  }
});

test("a listed site may use every route but those of administration, and another site none", async () => {
  const own = `http://${server.addresses.get("HTTP")}`;
  for (const [method, path, who] of REQUESTS) {
    const asking = {
      "access-control-request-method": method,
      "access-control-request-headers": "authorization",
    };
    const preflight = await send("OPTIONS", path, { ...asking, origin: APP });
    assert.equal(preflight.status, who === "admin" ? 403 : 200, path);
    assert.equal(
      preflight.headers.get("access-control-allow-headers"),
      who === "admin" ? null : "authorization",
    );
    assert.equal((await send("OPTIONS", path, { ...asking, origin: `${APP}.example` })).status, 403);
    for (const origin of [APP, `${APP}.example`, own]) {
      const { status, headers } = await send(method, path, { ...bearer(KEYS.admin), origin });
      assert.equal(status === 403, who === "admin" && origin !== own, `${origin} ${path}`);
      assert.equal(headers.get("access-control-allow-origin"), origin === APP ? APP : null);
      assert.equal(headers.get("vary"), "Origin");
    }
  }
});

test("the library's client sends its key", async () => {
  const address = server.addresses.get("gRPC");
  for (const [apiKey, words] of [
    [undefined, /needs an API key/],
    [KEYS.inference, /does not allow administration/],
    [`${KEYS.admin}\r\n`, /failed to load 'absent'/],
  ]) {
    await using client = await connectClient(address, { apiKey });
    await assert.rejects(client.load("absent"), words);
  }
  await assert.rejects(connectClient(address, { apiKey: "two keys" }), /apiKey must be one key/);
});

test("flags that would leave the server open by mistake are refused", () => {
  for (const [flag, words] of [
    ["--api-key-file=", /empty/],
    ["--http-server-cert=", /empty/],
    ["--http-root-cert=root.pem", /needs both/],
    ["--http-server-key=key.pem", /needs both/],
    ...["*", "null", "app.example.com", "localhost:3000", `${APP}/page`, "https://*.example.com"].map(
      (origin) => [`--allowed-origin=${origin}`, /expected an origin/],
    ),
    ...["*", APP, ""].map((host) => [`--allowed-host=${host}`, /expected a host/]),
  ]) {
    assert.throws(() => parseCommandLine(["--model-repository=m", flag]), words, flag);
  }
});
