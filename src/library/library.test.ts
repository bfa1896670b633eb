import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http2";
import { after, test } from "node:test";
import { promisify } from "node:util";
import {
  BUILT,
  collect,
  connect,
  folderOf,
  isAlive,
  StatusError,
  startServer,
  textModel,
} from "./testing/built.ts";

const repository = folderOf({
  "pid/1/model.ts": textModel(`async *stream({ x }, { signal }) {
    yield { y: String(process.pid) };
    if (x.data[0] === "wait") await new Promise((resolve) => signal.addEventListener("abort", resolve));
    else yield await new Promise((resolve) => setTimeout(resolve, 100, { y: "last" }));
  }`),
});
const QUIET = ["--log-error=false", "--log-warning=false"];

async function program(source) {
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    ["--no-deprecation", "--input-type=module", "-e", source],
    {
      timeout: 60_000,
    },
  );
  assert.equal(stderr, "");
  return JSON.parse(stdout);
}

test("importing the package loads neither the server nor the client", async () => {
  const hooks = `import { writeSync } from "node:fs";
    export function load(url, context, next) { writeSync(1, JSON.stringify(url.split("/dist/")[1] ?? url) + ","); return next(url, context); }`;
  const loaded = await program(`import { register } from "node:module"; import { writeSync } from "node:fs";
    register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hooks)}`)});
    writeSync(1, "["); const all = await import("${BUILT}"); writeSync(1, JSON.stringify(Object.keys(all)) + "]");`);
  assert.deepEqual(loaded.pop(), ["StatusError", "connect", "defineModel", "startServer"]);
  assert.deepEqual(loaded.sort(), ["api/model.js", "base/status.js", "index.js"]);
});

test("a server leaves its host's signals alone, is silent, and lets it end, as does an idle client", async () => {
  const seen = await program(`import { startServer, connect } from "${BUILT}";
    const before = process.eventNames();
    const server = await startServer({ repository: ${JSON.stringify(repository)}, ports: { grpc: 0 } });
    const added = process.eventNames().filter((name) => !before.includes(name));
    const client = await connect(server.addresses.grpc);
    const ready = await client.isReady("pid");
    await server.close();
    console.log(JSON.stringify({ added, ready, ports: Object.keys(server.addresses), host: server.addresses.grpc.split(":")[0] }));`);
  assert.deepEqual(seen, { added: [], ready: true, ports: ["grpc"], host: "127.0.0.1" });
});

test("closing finishes accepted requests, ends the workers, and refuses later calls", async () => {
  const server = await startServer({ repository });
  assert.deepEqual([server.addresses, await server.isReady()], [{}, true]);
  const responses = server.stream("pid", { x: "" });
  const pid = Number((await responses.next()).value.outputs.y.data[0]);
  await Promise.all([server.close(), server[Symbol.asyncDispose]()]);
  assert.equal(isAlive(pid), false);
  assert.deepEqual((await collect(responses))[0].outputs.y.data, ["last"]);
  await assert.rejects(
    server.infer("pid", {}),
    (error) => error instanceof StatusError && error.code === "UNAVAILABLE",
  );
  await assert.rejects(server.load("pid"), { code: "UNAVAILABLE" });
});

test("a close that cuts work short says so, and closing a client cancels its calls", async () => {
  const server = await startServer({
    repository,
    ports: { grpc: 0 },
    flags: ["--exit-timeout-secs=0", ...QUIET],
  });
  const client = await connect(server.addresses.grpc);
  const [remote, local] = [client, server].map((via) => via.stream("pid", { x: "wait" }));
  await Promise.all([remote.next(), local.next()]);
  await client.close();
  await assert.rejects(remote.next(), { code: "CANCELLED" });
  await assert.rejects(client.isReady(), /has been closed/);
  await assert.rejects(server.close(), /cut work short/);
  await assert.rejects(local.next(), StatusError);
});

test("a start that fails says why", async () => {
  const broken = folderOf({ "bad/1/model.ts": "let = ;" });
  await assert.rejects(
    startServer({ repository: broken, flags: QUIET }),
    /'bad'.*model\.ts:1:.*failed to load all models/s,
  );
  await assert.rejects(startServer({}), /needs \{ repository \}/);
  await assert.rejects(startServer({ repository, port: 80 }), /no option 'port'/);
  await assert.rejects(startServer({ repository, ports: { grpc: -1 } }), { code: "INVALID_ARG" });
  await assert.rejects(startServer({ repository, flags: ["--strict-output5"] }), /--strict-outputs/);
  await assert.rejects(startServer({ repository, models: ["absent"], flags: QUIET }), /absent/);
});

test("a client sends its headers, explains a wrong port, and connects again after a restart", async () => {
  const flags = ["--grpc-restricted-protocol=health:key=secret"];
  const first = await startServer({ repository, models: [], ports: { grpc: 0, http: 0 }, flags });
  const { grpc, http } = first.addresses;
  await using client = await connect(grpc, { headers: { "triton-grpc-protocol-key": "secret" } });
  await using stranger = await connect(grpc);
  assert.equal(await client.isReady(), true);
  await assert.rejects(stranger.isReady(), /restricted/);
  await assert.rejects(connect(http), { code: "UNAVAILABLE", message: /gRPC port/ });
  await assert.rejects(connect(`http://${grpc}`), /is not host:port/);
  await first.close();
  await assert.rejects(client.isReady(), { code: "UNAVAILABLE" });
  await assert.rejects(connect(grpc), { code: "UNAVAILABLE", message: /ECONNREFUSED/ });
  await using _second = await startServer({
    repository,
    models: [],
    ports: { grpc: Number(grpc.split(":")[1]) },
  });
  assert.equal(await client.isReady(), true);
});

test("a refused key has a code of its own", async () => {
  const folder = folderOf({ api: "made-up-inference-key", admin: "made-up-administration-key" });
  const flags = [`--api-key-file=${folder}/api`, `--admin-key-file=${folder}/admin`];
  await using server = await startServer({ repository, models: [], ports: { grpc: 0 }, flags });
  for (const [apiKey, code] of [
    ["wrong", "UNAUTHENTICATED"],
    ["made-up-inference-key", "PERMISSION_DENIED"],
  ]) {
    await using client = await connect(server.addresses.grpc, { apiKey });
    await assert.rejects(client.unload("pid"), { code });
  }
});

test("a client speaks mutual TLS, and refuses a server that it does not trust", async () => {
  const folder = folderOf({});
  const make =
    "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -out cert -keyout key";
  execFileSync("openssl", make.split(" "), { cwd: folder, stdio: "ignore" });
  const [cert, key] = ["cert", "key"].map((name) => readFileSync(`${folder}/${name}`, "utf8"));
  const files = Object.entries({ "server-cert": "cert", "root-cert": "cert", "server-key": "key" });
  const flags = ["--grpc-use-ssl-mutual", ...files.map(([flag, name]) => `--grpc-${flag}=${folder}/${name}`)];
  await using server = await startServer({ repository, models: [], ports: { grpc: 0 }, flags });
  await using client = await connect(server.addresses.grpc, { tls: { ca: cert, cert, key } });
  assert.equal(await client.isReady(), true);
  await assert.rejects(connect(server.addresses.grpc, { tls: { cert, key } }), /self.signed/);
  await assert.rejects(connect(server.addresses.grpc, { tls: { ca: cert } }), /certificate required/);
});

test("a client takes no broken answer for a good one", async () => {
  const reply = (stream, bytes, trailers) => {
    stream.respond({ ":status": 200 }, { waitForTrailers: trailers !== undefined });
    stream.on("wantTrailers", () => stream.sendTrailers(trailers)).end(Buffer.from(bytes));
  };
  const answers = [
    [(stream) => stream.respond({ ":status": 502 }, { endStream: true }), /HTTP status 502/],
    [(stream) => reply(stream, [0, 0, 0, 0, 0]), /closed during the call/],
    [(stream) => reply(stream, [0, 0, 0, 0, 9, 1], { "grpc-status": "0" }), /closed during the call/],
    [(stream) => reply(stream, [0, 0, 0, 0, 1, 255], { "grpc-status": "0" }), /cannot be read/],
    [
      (stream) => reply(stream, [], { "grpc-status": "8", "grpc-message": "%C3%A9 100%" }),
      /é 100% \(gRPC status 8/,
    ],
    [(stream) => stream.session.destroy(), /no answer from/],
  ];
  const fake = createServer().listen(0, "127.0.0.1");
  after(() => fake.close());
  await once(fake, "listening");
  await using client = await connect(`127.0.0.1:${fake.address().port}`);
  for (const [answer, message] of answers) {
    fake.once("stream", (stream) => answer(stream.on("error", () => {}).resume()));
    await assert.rejects(client.infer("any", {}), { name: "StatusError", message });
  }
});
