import assert from "node:assert/strict";
import { test } from "node:test";
import { parseCommandLine } from "./parse.ts";
import { refusal, serve } from "./testing/serve.ts";

const EXPLICIT = "--model-control-mode=explicit";
const CERTS = ["--grpc-server-cert=cert", "--grpc-server-key=key"];
const GIB = 2 ** 30;

test("a repository is required, and counts once however it is spelled", () => {
  assert.throws(() => parseCommandLine([]), /UsageError: --model-repository must be specified/);
  assert.match(refusal("--model-repository="), /empty/);
  assert.equal(serve("--model-store=./models/").options.repositories.length, 1);
});

test("--load-model needs explicit mode, and '*' stands alone", () => {
  assert.match(refusal("--load-model=a"), /--model-control-mode=explicit/);
  assert.match(refusal(EXPLICIT, "--load-model=*", "--load-model=a"), /must be the only/);
  const { options } = serve("--load-model=b", "--load-model=a", "--load-model=b", EXPLICIT);
  assert.deepEqual(options.startupModels, ["b", "a"]);
});

test("polling every 0 seconds is not polling", () => {
  const { options, notices } = serve("--model-control-mode=poll", "--repository-poll-secs=0");
  assert.equal(options.controlMode, "none");
  assert.match(notices.join(), /turns polling off/);
});

test("numbers below the useful range are raised where Triton raises them", () => {
  const { options } = serve("--exit-timeout-secs=-1", "--model-load-thread-count=0");
  assert.deepEqual([options.exitTimeoutSecs, options.loadConcurrency], [0, 1]);
});

test("a config name cannot leave its folder", () => {
  for (const name of ["", "../other", "a\\b"])
    assert.match(refusal("--model-config-name", name), /without a folder/);
});

test("a newer flag wins over its older form in either order, and the log says so", () => {
  const flags = [
    "--disable-auto-complete-config",
    "--strict-model-config=0",
    "--trace-config=rate=2",
    "--trace-rate=9",
  ];
  for (const line of [flags, flags.toReversed()]) {
    const { options, notices } = serve(...line);
    assert.deepEqual([options.autoComplete, options.trace.rate], [false, 2]);
    assert.deepEqual(notices, [
      "--strict-model-config has no effect beside --disable-auto-complete-config.",
      "--trace-rate has no effect beside --trace-config=rate.",
    ]);
  }
});

test("a flag that needs another says so", () => {
  for (const [flag, missing] of [
    ["--repository-poll-secs=1", /without --model-control-mode=poll/],
    ["--rate-limit-resource=slot:1", /without --rate-limit=execution_count/],
    ["--metrics-config=summary_quantiles=0.5:0.1", /without --metrics-config=summary_latencies=true/],
    ["--trace-config=level=TIMESTAMPS", /without --trace-config=triton,file/],
    ["--grpc-server-cert=cert", /without --grpc-use-ssl=true: gRPC is not encrypted/],
  ] as const) {
    assert.match(serve(flag).notices.join(), missing);
  }
});

test("metrics listen where HTTP does unless told otherwise", () => {
  assert.equal(serve("--http-address=::1", "--allow-http=0").options.metricsListener?.address, "::1");
  assert.equal(serve("--metrics-address=", "--http-address=::1").options.metricsListener?.address, "::1");
  assert.match(refusal("--http-address="), /empty/);
});

test("two endpoints cannot share an address and a port", () => {
  assert.match(refusal("--grpc-port=8002"), /grpc and metrics cannot listen at .* 0.0.0.0:8002/);
  assert.equal(serve("--grpc-port=8002", "--allow-metrics=0").options.grpc?.port, 8002);
  assert.equal(serve("--grpc-port=8002", "--grpc-address=::1").options.grpc?.port, 8002);
  assert.equal(serve("--grpc-port=0", "--http-port=0").options.grpc?.port, 0);
});

test("the queue has room for two of the largest request, unless it is given a size", () => {
  assert.equal(serve(`--http-max-input-size=${GIB}`).options.maxQueuedBytes, 2 * GIB);
  assert.equal(serve(`--grpc-max-input-size=${2 * GIB}`).options.maxQueuedBytes, 4 * GIB);
  assert.equal(serve(`--grpc-max-input-size=${2 * GIB}`, "--allow-grpc=0").options.maxQueuedBytes, GIB);
  const { options, notices } = serve("--max-queued-bytes=1000");
  assert.equal(options.maxQueuedBytes, 1000);
  assert.match(notices.join(), /also limits a single request/);
});

test("TLS needs its files", () => {
  assert.match(refusal("--grpc-use-ssl=1", "--grpc-server-cert=cert"), /--grpc-server-key/);
  assert.match(refusal("--grpc-use-ssl-mutual=1", ...CERTS), /--grpc-root-cert/);
  assert.match(
    serve("--grpc-use-ssl=1", "--grpc-root-cert=root", ...CERTS).notices.join(),
    /any client may connect/,
  );
});

test("a line that Triton would serve over TLS is never served in the clear", () => {
  const tls = (...flags: string[]) => serve(...CERTS, "--grpc-root-cert=root", ...flags).options.grpc?.tls;
  assert.equal(tls("--grpc-use-ssl-mutual=1", "--grpc-use-ssl=0")?.mutual, true);
  assert.equal(tls("--grpc-use-ssl=0", "--grpc-use-ssl-mutual=0")?.mutual, false);
  assert.equal(tls("--grpc-use-ssl-mutual=0", "--grpc-use-ssl=0"), undefined);
  assert.equal(serve("--grpc-use-ssl-mutual=0").options.grpc?.tls, undefined);
});

test("restrictions add up, with one key for each group", () => {
  const flags = [
    "--http-restricted-api=trace,logging:admin=moon",
    "--http-restricted-api=inference:user=sun",
  ];
  const { http, grpc } = serve(...flags).options;
  assert.deepEqual(Object.fromEntries(http?.restrictions ?? []), {
    trace: { header: "admin", value: "moon" },
    logging: { header: "admin", value: "moon" },
    inference: { header: "user", value: "sun" },
  });
  assert.equal(grpc?.restrictions.size, 0);
  assert.match(
    refusal(...flags, "--http-restricted-api=trace:a=b"),
    /'trace' can not be specified in multiple/,
  );
  assert.match(
    refusal("--http-restricted-api=infer:a=b"),
    /unknown restricted api 'infer'. The groups are health/,
  );
  assert.match(refusal("--grpc-restricted-protocol=infer:a=b"), /unknown restricted protocol 'infer'/);
  assert.match(
    refusal("--grpc-restricted-protocol=trace,trace:a=b"),
    /protocol 'trace' can not be specified/,
  );
});

test("no message repeats a secret", () => {
  const messages = [
    refusal("--http-restricted-api=secret"),
    refusal("--http-restricted-api=health=secret"),
    refusal("--http-restricted-api=health:a key=secret"),
    refusal("--http-restricted-api=health:key=secret\r"),
    refusal("--grpc-restricted-protocol=helth:key=secret"),
    refusal("--http-restricted-apis=health:key=secret"),
    refusal("--cache-config=redis,password=secret"),
    refusal("--cache-config=redis,port=6379,password=secret"),
    refusal("--cache-config=redis,port=6379", "--cache-config=redis,host=redis://:secret@cache"),
    refusal("--model-repository=s3://user:secret@host/bucket"),
    ...serve("--backend-config=vllm,token=secret").notices,
  ];
  assert.doesNotMatch(messages.join(), /secret/);
});

test("a supply given twice is the smaller, for each device", () => {
  const flags = ["slot:2", "slot:5:-1", "slot:4:0", "slot:3:0"].map(
    (text) => `--rate-limit-resource=${text}`,
  );
  assert.deepEqual(serve(...flags).options.rateLimit.supplies, [
    { name: "slot", count: 2, device: undefined },
    { name: "slot", count: 3, device: 0 },
  ]);
  for (const text of ["slot", ":1", "slot:", "slot:-1", "slot:1:0:0"]) {
    assert.match(refusal("--rate-limit-resource", text), /expected/);
  }
});

test("the cache is sized by one flag, and brings its metrics", () => {
  assert.equal(serve("--cache-config=local,size=1024").options.metrics.cache, true);
  assert.equal(serve("--cache-config=local,size=0").options.metrics.cache, false);
  assert.match(refusal("--cache-config=local,size=1", "--response-cache-byte-size=1"), /Keep only one/);
  const redis = ["--cache-config=redis,host=cache", "--cache-config=redis,port=6379"];
  assert.equal(serve(...redis).options.metrics.cache, true);
  assert.equal(serve(...redis, "--cache-config=redis,socket_timeout=0").options.redis.lookupTimeoutMs, 250);
  assert.match(refusal(...redis, "--cache-config=local,size=1"), /Keep only one/);
});

test("a backend's setting that nothing reads is named, with the likely meaning", () => {
  assert.deepEqual(serve("--backend-config=onnx,intra_op_thread_count=2").notices, [
    "--backend-config=onnx,intra_op_thread_count has no effect. No backend of Despina reads it. " +
      "Did you mean --backend-config=onnxruntime,intra_op_thread_count?",
  ]);
});

test("the trace level OFF wins wherever it stands", () => {
  assert.deepEqual(serve("--trace-level=OFF", "--trace-config=level=TIMESTAMPS"), serve());
});

test("quantiles lie between 0 and 1, and count once", () => {
  assert.match(refusal("--metrics-config=summary_quantiles=99:0.1"), /from 0 to 1, got '99'/);
  const { options } = serve('--metrics-config=summary_quantiles="0.5:0.1,0.5:0.01"');
  assert.deepEqual(options.metrics.summaryQuantiles, [{ quantile: 0.5, error: 0.01 }]);
});
