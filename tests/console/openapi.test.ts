import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { Validator } from "@seriousme/openapi-schema-validator";
import { Ajv2020 } from "ajv/dist/2020.js";
import { httpRoutes } from "../../src/http/frontend.ts";
import { CHAPTERS, openApiDocument } from "../../src/http/openapi/document.ts";
import { MODELS, python, tensor } from "./models.ts";
import { serve } from "./rig.ts";

const flags = ["--model-control-mode=explicit", "--load-model=*", "--allow-client-shm=true"];
/** It has the tensors of every task, so that it is the only model that fits each. */
const embed = {
  "config.pbtxt": [
    'backend: "python"\n',
    ...["text", "query", "audio", "task"].map((name) => tensor("input", name, "STRING", 1, "optional: true")),
    ...["embedding", "score", "scores"].map((name) => tensor("output", name, "FP32", 1)),
    ...["text", "tokens"].map((name) => tensor("output", name, "STRING", 1)),
  ].join(""),
  "1/model.py":
    python(`one, tokens = np.ones(1, np.float32), np.array(['[{"id":1,"text":"a","special":false,"start":0,"stop":1}]'], object)
return reply(embedding=one, score=one, scores=one, text=tokens, tokens=tokens)`),
};
const server = await serve(["count", "nap", "twice", "embed", "talk"], flags, {}, { ...MODELS, embed });
const segment = `/despina-${randomUUID()}`;
writeFileSync(`/dev/shm${segment}`, Buffer.alloc(8));
after(() => server.stop().finally(() => rmSync(`/dev/shm${segment}`)));

const document = await server.get("/openapi.json");
const operations = Object.entries(document.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({ path, method, ...operation })),
);

test("the document is valid OpenAPI, and marks the console's own routes as internal", async () => {
  const validator = new Validator();
  assert.deepEqual(await validator.validate(structuredClone(document)), { valid: true });
  assert.equal(new Set(operations.map(({ operationId }) => operationId)).size, operations.length);
  for (const each of operations) assert.equal(each["x-internal"] ?? false, each.path.startsWith("/console/"));
});

test("every route is described, and nothing else", () => {
  const routes = httpRoutes({}, {}, {});
  assert.deepEqual(
    CHAPTERS.flatMap((chapter) => Object.keys(chapter.routes)).sort(),
    routes.map(({ method, path }) => `${method} ${path}`).sort(),
  );
  assert.deepEqual(JSON.parse(JSON.stringify(openApiDocument(routes, document.info.version))), document);
  assert.throws(() => openApiDocument([{ ...routes[0], path: "/new" }], ""), /\/new is missing/);
});

/** Stricter than the document, which must leave room for later fields: one that it does not name fails. */
const closed = (schema) =>
  JSON.parse(JSON.stringify(schema), (_, each) =>
    each?.properties ? { additionalProperties: false, ...each } : each,
  );
const ajv = new Ajv2020({ strict: false }).addSchema({ components: closed(document.components) }, "document");

function assertFits(schema, value, what) {
  const check = ajv.compile(JSON.parse(JSON.stringify(closed(schema)).replaceAll('"#/', '"document#/')));
  assert.ok(check(value), `${what}: ${JSON.stringify(check.errors)} in ${JSON.stringify(value)}`);
}

async function exchange(
  { path, method, requestBody, responses },
  { name = "nap", body = undefined, form = undefined },
) {
  const fields = { name, version: "1", repository: "owner", id: "a" };
  const url = server.url + path.replace(/\{(\w+)\}/g, (_, field) => fields[field]);
  if (body) assertFits(requestBody.content["application/json"].schema, body, url);
  const answer = await fetch(url, { method, body: form ?? JSON.stringify(body) });
  const text = await answer.text();
  const { content } = responses[answer.status] ?? responses.default;
  const type = answer.headers.get("content-type")?.split(";")[0];
  assert.ok(content ? type in content : text === "", `${url} answered ${type}: ${text}`);
  if (type === "application/json") assertFits(content[type].schema, JSON.parse(text), url);
  if (type === "text/event-stream") {
    for (const data of text.match(/(?<=^data: ).*/gm)) {
      assertFits(content[type].schema["x-event"], data === "[DONE]" ? data : JSON.parse(data), url);
    }
  }
  return { status: answer.status, text };
}

const x = { name: "x", datatype: "FP32", shape: [1, 1], data: [[0]] };
const both = (body) => [{ body }, { body: { ...body, stream: true } }];
const embedder = (body) => [{ name: "embed", body }];
const documents = { query: "a", documents: ["a", { text: "b" }], return_documents: true };
const form = new FormData();
form.set("file", new Blob(["sound"]));
const CASES = {
  rerankV1: embedder(documents),
  rerankV2: embedder(documents),
  rerank: [documents, { query: "a", texts: ["a"], return_text: true }].flatMap(embedder),
  ...Object.fromEntries(
    ["embed", "predict", "tokenize", "runTask"].map((id) => [id, embedder({ inputs: "a" })]),
  ),
  similarity: embedder({ inputs: { source_sentence: "a", sentences: ["b"] } }),
  info: embedder(undefined),
  createTranscription: [{ form }],
  createTranslation: [{ form }],
  infer: [{ name: "twice", body: { id: "a", inputs: [x], outputs: [{ name: "y" }], parameters: { a: 1 } } }],
  generate: [{ body: { x: 0 } }],
  generateStream: [2, -1].map((upto) => ({ name: "count", body: { upto } })),
  modelStatistics: [{}, { name: "count" }],
  repositoryIndex: [{ body: { ready: false } }],
  unloadModel: [{ name: "twice", body: { parameters: { unload_dependents: false } } }],
  registerSystemRegion: [{ body: { key: segment, byte_size: 8 } }],
  updateTraceSettings: [{ body: { trace_rate: "5", trace_count: null } }],
  setTraffic: [{ body: { traffic: "1:100" } }],
  updateLogSettings: [{ body: { log_verbose_level: 0 } }],
  createEmbeddings: ["float", "base64"].map((encoding_format) => ({
    body: { model: "embed", input: ["a"], encoding_format },
  })),
  createCompletion: both({ model: "talk", prompt: "a" }),
  createChatCompletion: both({ model: "talk", messages: [{ role: "user", content: "a" }] }),
  createResponse: [{ body: { model: "talk", input: "a" } }],
  retrieveModel: [{ name: "talk" }],
  consoleAsset: ["app.js", "app.css", "icon.svg"].map((name) => ({ name })),
  consoleFailures: [{ name: "count" }],
};
const ALWAYS_REFUSED = /^registerCuda|^listCudaRegionsByName|^(un)?loadModelByRepository/;

test("every operation's real answers, and its errors, fit its schemas", async () => {
  const stage = ({ operationId: id }) => (/^unload|^unregister/.test(id) ? 2 : /^register/.test(id) ? 0 : 1);
  for (const operation of operations.toSorted((a, b) => stage(a) - stage(b))) {
    const id = operation.operationId;
    for (const given of CASES[id.replace(/By[A-Z].*/, "")] ?? [{}]) {
      const { status, text } = await exchange(operation, given);
      assert.equal(status !== 200, ALWAYS_REFUSED.test(id), `${id} answered ${status}: ${text}`);
    }
    await exchange(operation, { name: "absent" });
  }
});
