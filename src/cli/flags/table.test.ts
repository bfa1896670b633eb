import assert from "node:assert/strict";
import { test } from "node:test";
import { defaultOptions } from "../../server/options.ts";
import { rowsOf } from "../flag.ts";
import { TOPICS } from "../parse.ts";
import { refusal, serve } from "../testing/serve.ts";
import { cut } from "../values.ts";

const TRITON_2_73 = `
  allow-client-shm allow-cpu-metrics allow-gpu-metrics allow-grpc allow-http allow-metrics allow-sagemaker
  allow-vertex-ai backend-config backend-directory buffer-manager-thread-count cache-config cache-directory
  cuda-memory-pool-byte-size cuda-virtual-address-size disable-auto-complete-config enable-peer-access
  exit-on-error exit-timeout-secs grpc-address grpc-header-forward-pattern grpc-http2-max-ping-strikes
  grpc-http2-max-pings-without-data grpc-http2-min-recv-ping-interval-without-data
  grpc-infer-allocation-pool-size grpc-infer-response-compression-level grpc-infer-thread-count
  grpc-keepalive-permit-without-calls grpc-keepalive-time grpc-keepalive-timeout grpc-max-connection-age
  grpc-max-connection-age-grace grpc-max-response-pool-size grpc-port grpc-restricted-protocol
  grpc-root-cert grpc-server-cert grpc-server-key grpc-use-ssl grpc-use-ssl-mutual help host-policy
  http-address http-header-forward-pattern http-max-input-size http-port http-restricted-api
  http-thread-count id load-model log-error log-file log-format log-info log-verbose log-warning
  metrics-address metrics-config metrics-interval-ms metrics-port min-supported-compute-capability
  model-config-name model-control-mode model-load-gpu-limit model-load-retry-count model-load-thread-count
  model-namespacing model-repository model-store pinned-memory-pool-byte-size rate-limit rate-limit-resource
  repoagent-directory repository-poll-secs response-cache-byte-size reuse-grpc-port reuse-http-port
  sagemaker-port sagemaker-safe-port-range sagemaker-thread-count strict-model-config strict-readiness
  trace-config trace-count trace-file trace-level trace-log-frequency trace-rate vertex-ai-default-model
  vertex-ai-port vertex-ai-thread-count`
  .trim()
  .split(/\s+/);

const CERTS = ["--grpc-server-cert=cert", "--grpc-server-key=key"];
const TLS = [...CERTS, "--grpc-use-ssl=true"];
const HTTPS = ["--http-server-cert=cert", "--http-server-key=key"];
const REDIS = ["--cache-config=redis,host=cache", "--cache-config=redis,port=6379"];
const REDIS_TLS = [...REDIS, "--cache-config=redis,tls_enabled=true"];
const REDIS_CERTS = [...REDIS_TLS, "--cache-config=redis,cert=cert", "--cache-config=redis,key=key"];
const backend = (name: string, key: string) => new Map([[name, new Map([[key, "3"]])]]);
const restricted = (header: string) => new Map([["health", { header, value: "S=x" }]]);

const CLOUD = { ...defaultOptions().http, port: 8080, defaultModel: undefined };
Object.assign(process.env, { AIP_PREDICT_ROUTE: "/p", AIP_HEALTH_ROUTE: "/h" });

/** A flag, the option that it changes, that option's new value, and the flags that it needs. */
const WORKING: [string, string, unknown, string[]?][] = [
  ["--model-repository=more", "repositories", ["models", "more"]],
  ["--model-store=more", "repositories", ["models", "more"]],
  ["--model-control-mode=POLL", "controlMode", "poll"],
  ["--repository-poll-secs=3", "pollSecs", 3, ["--model-control-mode=poll"]],
  ["--load-model=*", "startupModels", ["*"], ["--model-control-mode=explicit"]],
  [
    "--memory-budget=1.5GiB",
    "memoryBudgetBytes",
    1.5 * 2 ** 30,
    ["--model-control-mode=on-demand", "--model-idle-secs=1"],
  ],
  ["--model-idle-secs=60", "modelIdleSecs", 60, ["--model-control-mode=on-demand", "--memory-budget=2G"]],
  ["--exit-on-error=false", "exitOnError", false],
  ["--strict-readiness=false", "strictReadiness", false],
  ["--strict-outputs", "strictOutputs", true],
  ["--copy-model-files=false", "copyModelFiles", false],
  ["--python-install-requirements", "installRequirements", true],
  ["--disable-auto-complete-config", "autoComplete", false],
  ["--strict-model-config=true", "autoComplete", false],
  ["--model-config-name=h100", "configName", "h100"],
  ["--model-namespacing=true", "namespacing", true],
  ["--model-load-thread-count=3", "loadConcurrency", 3],
  ["--model-load-retry-count=3", "loadRetries", 3],
  ["--model-load-timeout-secs=3", "loadTimeoutSecs", 3],
  ["--drain-timeout-secs=3", "drainTimeoutSecs", 3],
  ["--id=north", "id", "north"],
  ["--listen-after-load", "listenAfterLoad", true],
  ["--shutdown-delay-secs=3", "shutdownDelaySecs", 3],
  ["--exit-timeout-secs=3", "exitTimeoutSecs", 3],
  ["--max-queued-bytes=3000000000", "maxQueuedBytes", 3e9],
  ["--max-queued-requests=3", "maxQueuedRequests", 3],
  ["--allow-client-shm=true", "allowClientShm", true],
  ["--api-key-file=keys", "keyFiles.inference", "keys"],
  ["--admin-key-file=keys", "keyFiles.admin", "keys"],
  [
    "--allowed-origin=https://A.example/, http://b:3",
    "http.allowedOrigins",
    ["https://a.example", "http://b:3"],
  ],
  ["--allowed-host=A.example:3", "allowedHosts", ["b", "a.example:3"], ["--allowed-host=b"]],
  ["--http-server-cert=other", "http.tls.certFile", "other", HTTPS],
  ["--http-server-key=other", "http.tls.keyFile", "other", HTTPS],
  [
    "--http-root-cert=root",
    "http.tls",
    { certFile: "cert", keyFile: "key", rootCertFile: "root", mutual: true },
    HTTPS,
  ],
  ["--allow-console=false", "allowConsole", false],
  ["--allow-http=false", "http", undefined],
  ["--http-address=::1", "http.address", "::1", ["--metrics-address=::"]],
  ["--http-port=3", "http.port", 3],
  ["--reuse-http-port=true", "http.reusePort", true],
  ["--lora-separator=_lora_", "http.loraSeparator", "_lora_"],
  ["--http-max-input-size=3", "http.maxInputBytes", 3],
  ["--http-header-forward-pattern=a.*", "http.forwardPattern", /a.*/iu],
  ["--http-restricted-api=health:Key=S=x", "http.restrictions", restricted("key")],
  ["--allow-grpc=false", "grpc", undefined],
  ["--grpc-address=::1", "grpc.address", "::1"],
  ["--grpc-port=3", "grpc.port", 3],
  ["--reuse-grpc-port=true", "grpc.reusePort", true],
  ["--grpc-max-input-size=3", "grpc.maxMessageBytes", 3],
  ["--grpc-header-forward-pattern=(?-i)a.*", "grpc.forwardPattern", /a.*/u],
  ["--grpc-restricted-protocol=health:Key=S=x", "grpc.restrictions", restricted("triton-grpc-protocol-key")],
  ["--grpc-infer-response-compression-level=High", "grpc.responseCompression", "high"],
  [
    "--grpc-use-ssl=true",
    "grpc.tls",
    { certFile: "cert", keyFile: "key", rootCertFile: undefined, mutual: false },
    CERTS,
  ],
  ["--grpc-use-ssl-mutual=true", "grpc.tls.mutual", true, [...TLS, "--grpc-root-cert=root"]],
  ["--grpc-server-cert=other", "grpc.tls.certFile", "other", TLS],
  ["--grpc-server-key=other", "grpc.tls.keyFile", "other", TLS],
  [
    "--grpc-root-cert=other",
    "grpc.tls.rootCertFile",
    "other",
    [...CERTS, "--grpc-use-ssl-mutual", "--grpc-root-cert=root"],
  ],
  ["--grpc-keepalive-time=3", "grpc.keepalive.timeMs", 3],
  ["--grpc-keepalive-timeout=3", "grpc.keepalive.timeoutMs", 3],
  ["--grpc-keepalive-permit-without-calls=1", "grpc.keepalive.permitWithoutCalls", true],
  ["--grpc-http2-max-pings-without-data=3", "grpc.keepalive.maxPingsWithoutData", 3],
  ["--grpc-http2-min-recv-ping-interval-without-data=3", "grpc.keepalive.minPingIntervalMs", 3],
  ["--grpc-http2-max-ping-strikes=3", "grpc.keepalive.maxPingStrikes", 3],
  ["--grpc-max-connection-age=3", "grpc.keepalive.maxConnectionAgeMs", 3],
  ["--grpc-max-connection-age-grace=3", "grpc.keepalive.maxConnectionAgeGraceMs", 3],
  ["--traffic-overrides-file=traffic.json", "trafficOverridesFile", "traffic.json"],
  ["--repoagent-directory=agents", "agentDirectory", "agents"],
  ["--cache-config=redis,host=::1", "redis.host", "::1", REDIS],
  ["--cache-config=redis,port=3", "redis.port", 3, REDIS],
  ["--cache-config=redis,user=u", "redis.user", "u", REDIS],
  ["--cache-config=redis,password=a,b=c@d", "redis.password", "a,b=c@d", REDIS],
  ["--cache-config=redis,db=3", "redis.db", 3, REDIS],
  ["--cache-config=redis,connect_timeout=3", "redis.connectTimeoutMs", 3, REDIS],
  ["--cache-config=redis,socket_timeout=3", "redis.lookupTimeoutMs", 3, REDIS],
  ["--cache-config=redis,ttl_secs=3", "redis.ttlSecs", 3, REDIS],
  ["--cache-config=redis,tls_enabled=false", "redis.tls", undefined, REDIS_TLS],
  ["--cache-config=redis,cert=other", "redis.tls.certFile", "other", REDIS_CERTS],
  ["--cache-config=redis,key=other", "redis.tls.keyFile", "other", REDIS_CERTS],
  ["--cache-config=redis,cacert=root", "redis.tls.caFile", "root", REDIS_TLS],
  ["--cache-config=redis,cacert_dir=roots", "redis.tls.caDirectory", "roots", REDIS_TLS],
  ["--cache-config=redis,sni=name", "redis.tls.serverName", "name", REDIS_TLS],
  ["--backend-directory=backends", "backendDirectory", "backends"],
  ["--backend-config=default-max-batch-size=3", "backendConfig", backend("", "default-max-batch-size")],
  [
    "--backend-config=Mine,default-max-batch-size=3",
    "backendConfig",
    backend("Mine", "default-max-batch-size"),
  ],
  [
    "--backend-config=onnxruntime,intra_op_thread_count=3",
    "backendConfig",
    backend("onnxruntime", "intra_op_thread_count"),
  ],
  [
    "--backend-config=onnxruntime,inter_op_thread_count=3",
    "backendConfig",
    backend("onnxruntime", "inter_op_thread_count"),
  ],
  ...["context-length", "kv-cache-tokens", "slots", "threads", "gpu-layers"].map((key) => [
    `--backend-config=llama,${key}=3`,
    "backendConfig",
    backend("llama", key),
  ]),
  ["--gpu-fallback=cpu", "gpuFallback", true],
  ["--rate-limit=execution_count", "rateLimit.enabled", true],
  [
    "--rate-limit-resource=R:3:1",
    "rateLimit.supplies",
    [{ name: "R", count: 3, device: 1 }],
    ["--rate-limit=execution_count"],
  ],
  ["--cache-config=local,size=3", "cacheBytes", 3, ["--cache-config=local,size=1"]],
  ["--response-cache-byte-size=3", "cacheBytes", 3, ["--response-cache-byte-size=1"]],
  ["--log-verbose=3", "log.verboseLevel", 3],
  ["--log-verbose=True", "log.verboseLevel", 1],
  ["--log-info=false", "log.info", false],
  ["--log-warning=false", "log.warning", false],
  ["--log-error=false", "log.error", false],
  ["--log-format=ISO8601", "log.format", "ISO8601"],
  ["--log-file=log", "log.file", "log"],
  ["--log-access", "log.access", true],
  [
    "--allow-metrics=false",
    "metricsListener",
    undefined,
    ["--allow-cpu-metrics=false", "--allow-gpu-metrics=false"],
  ],
  ["--metrics-address=::1", "metricsListener.address", "::1"],
  ["--metrics-port=3", "metricsListener.port", 3],
  ["--allow-cpu-metrics=false", "metrics.cpu", false],
  ["--allow-gpu-metrics=false", "metrics.gpu", false],
  ["--metrics-config=counter_latencies=false", "metrics.counterLatencies", false],
  ["--metrics-config=histogram_latencies=true", "metrics.histogramLatencies", true],
  ["--metrics-config=summary_latencies=true", "metrics.summaryLatencies", true],
  [
    "--metrics-config=summary_quantiles=0.5:0.05,1:0",
    "metrics.summaryQuantiles",
    [
      { quantile: 0.5, error: 0.05 },
      { quantile: 1, error: 0 },
    ],
    ["--metrics-config=summary_latencies=true"],
  ],
  ["--trace-config=level=TIMESTAMPS", "trace.levels", ["TIMESTAMPS"], ["--trace-file=t"]],
  ["--trace-config=rate=3", "trace.rate", 3, ["--trace-config=mode=triton"]],
  ["--trace-config=count=3", "trace.count", 3],
  ["--trace-config=triton,file=t", "trace.file", "t"],
  ["--trace-config=triton,log-frequency=3", "trace.logFrequency", 3],
  [
    "--trace-config=mode=opentelemetry",
    "trace.openTelemetry",
    {
      url: undefined,
      resource: {},
      maxQueueSize: undefined,
      scheduleDelayMs: undefined,
      maxExportBatchSize: undefined,
    },
    ["--trace-level=on"],
  ],
  [
    "--trace-config=opentelemetry,url=c:4318",
    "trace.openTelemetry.url",
    "http://c:4318/v1/traces",
    ["--trace-config=mode=opentelemetry", "--trace-level=on"],
  ],
  [
    "--trace-config=opentelemetry,resource=a.b=c=d",
    "trace.openTelemetry.resource",
    { "a.b": "c=d" },
    ["--trace-config=mode=opentelemetry", "--trace-level=on"],
  ],
  [
    "--trace-config=opentelemetry,bsp_max_queue_size=3",
    "trace.openTelemetry.maxQueueSize",
    3,
    ["--trace-config=mode=opentelemetry", "--trace-level=on"],
  ],
  [
    "--trace-config=opentelemetry,bsp_schedule_delay=3",
    "trace.openTelemetry.scheduleDelayMs",
    3,
    ["--trace-config=mode=opentelemetry", "--trace-level=on"],
  ],
  [
    "--trace-config=opentelemetry,bsp_max_export_batch_size=3",
    "trace.openTelemetry.maxExportBatchSize",
    3,
    ["--trace-config=mode=opentelemetry", "--trace-level=on"],
  ],
  ["--trace-level=max", "trace.levels", ["TIMESTAMPS"], ["--trace-file=t"]],
  [
    "--trace-level=tensors",
    "trace.levels",
    ["TIMESTAMPS", "TENSORS"],
    ["--trace-file=t", "--trace-level=on"],
  ],
  ["--record-traffic=t", "record", { file: "t", rate: 10, maxBytes: 2 ** 30, models: [] }],
  ["--record-rate=0.5", "record.rate", 0.5, ["--record-traffic=t"]],
  ["--record-max-size=5000", "record.maxBytes", 5000, ["--record-traffic=t"]],
  ["--record-model=a, b", "record.models", ["a", "b"], ["--record-traffic=t"]],
  ["--trace-rate=3", "trace.rate", 3],
  ["--trace-count=3", "trace.count", 3],
  ["--trace-file=t", "trace.file", "t"],
  ["--trace-log-frequency=3", "trace.logFrequency", 3],
  [
    "--allow-sagemaker=true",
    "sageMaker",
    {
      ...CLOUD,
      portFlag: "sagemaker-port",
      pingMode: "ready",
      inferenceType: "infer",
      modelsDirectory: "/opt/ml/models",
    },
  ],
  ["--sagemaker-port=3", "sageMaker.port", 3, ["--allow-sagemaker", "--sagemaker-safe-port-range=8000-8002"]],
  ["--sagemaker-models-directory=d", "sageMaker.modelsDirectory", "d", ["--allow-sagemaker"]],
  [
    "--allow-vertex-ai=true",
    "vertexAi",
    { ...CLOUD, portFlag: "vertex-ai-port", predictRoute: "/p", healthRoute: "/h" },
  ],
  ["--vertex-ai-port=3", "vertexAi.port", 3, ["--allow-vertex-ai"]],
  ["--vertex-ai-default-model=m", "vertexAi.defaultModel", "m", ["--allow-vertex-ai"]],
];

const IGNORED = `
  --http-thread-count=8 --grpc-infer-thread-count=2
  --grpc-infer-allocation-pool-size=8 --grpc-max-response-pool-size=8 --cache-directory=caches
  --backend-config=onnxruntime,enable-global-threadpool=1 --backend-config=python,shm-default-byte-size=8
  --backend-config=python,shm-growth-byte-size=8 --backend-config=python,shm-region-prefix-name=a
  --backend-config=python,shm_message_queue_size=8 --backend-config=python,stub-timeout-seconds=8
  --backend-config=python,thread-pool-size=8 --backend-config=tensorflow,version=2
  --pinned-memory-pool-byte-size=8 --cuda-memory-pool-byte-size=0:8 --cuda-virtual-address-size=0:8
  --cache-config=redis,pool_size=8 --cache-config=redis,wait_timeout=8
  --enable-peer-access=false --min-supported-compute-capability=7.5 --buffer-manager-thread-count=8
  --host-policy=gpu_0,cpu-cores=0-3,8 --metrics-interval-ms=500
  --sagemaker-thread-count=8 --vertex-ai-thread-count=8`
  .trim()
  .split(/\s+/);

const REFUSED: [string, RegExp][] = [
  ["--model-load-gpu-limit=0:0.8", /does not measure GPU memory.*Remove/],
  ["--model-repository=s3://host:port/bucket", /s3:\/\/HOST:PORT\/BUCKET/],
  ["--cache-config=redis,tls=true", /no such setting/],
  ["--cache-config=redis,host=cache", /specify 'host' and 'port'/],
  ["--model-store=gs://host:80/bucket", /gs:\/\/BUCKET\/PATH/],
  ["--model-store=as://account", /as:\/\/ACCOUNT\/CONTAINER/],
  ["--model-store=hdfs://host/models", /cannot read hdfs:\/\/.*Mount it.*s3:\/\/, gs:\/\/ or as:\/\//],
];

/** `--a=b` and `--a b`. */
function forms(flag: string) {
  const [name, value] = cut(flag, "=");
  return value === undefined ? [[flag]] : [[flag], [name, value]];
}

function withOption(options: object, path: string, value: unknown): object {
  const [key, rest] = cut(path, ".");
  return { ...options, [key]: rest ? withOption(Reflect.get(options, key), rest, value) : value };
}

test("the table holds each flag of Triton 2.73 once, and marks the others as ours", () => {
  const flags = TOPICS.flatMap((topic) => topic.flags);
  assert.deepEqual(flags.flatMap(({ name, ours }) => (ours ? [] : name)).sort(), TRITON_2_73);
  assert.equal(new Set(flags.map(({ name }) => name)).size, flags.length);
});

test("every flag and setting has a case here", () => {
  const cases = [
    ...WORKING.flatMap(([flag, , , needs = []]) => [flag, ...needs]),
    ...IGNORED,
    ...REFUSED.map(([flag]) => flag),
  ];
  const untested = TOPICS.flatMap(rowsOf)
    .map(({ usage }) => usage.replace(/(=[^=]*)?$/, ""))
    .map((label) => label.replace(/=(\[?[A-Z]).*/, ""))
    .filter((label) => !cases.some((flag) => new RegExp(`^${label.replace("*", "[^=]+")}(=|$)`).test(flag)));
  assert.deepEqual(untested, ["--help", "--version"]);
});

test("with only a repository, the options are the defaults", () => {
  const options = { ...defaultOptions(), repositories: ["models"] };
  assert.deepEqual(serve(), { action: "serve", options, notices: [] });
  assert.deepEqual([options.http.port, options.grpc.port, options.metricsListener.port], [8000, 8001, 8002]);
});

for (const [flag, path, value, needs = []] of WORKING) {
  test(`${flag} sets ${path} and nothing else`, () => {
    const before = serve(...needs).options;
    const options = withOption(before, path, value);
    assert.notDeepEqual(options, before);
    for (const form of forms(flag)) {
      assert.deepEqual(serve(...needs, ...form), { action: "serve", options, notices: [] });
    }
  });
}

for (const flag of IGNORED) {
  test(`${flag} is accepted with one line for the log`, () => {
    for (const form of forms(flag)) {
      const { options, notices } = serve(...form);
      assert.deepEqual(options, serve().options);
      assert.equal(notices.length, 1);
      const [label, why] = cut(notices.join(), " has no effect. ");
      assert.ok(flag.startsWith(`${label}=`) && why, notices.join());
    }
  });
}

for (const [flag, reason] of REFUSED) {
  test(`${flag} is refused with the reason and the way out`, () => {
    for (const form of forms(flag)) assert.match(refusal(...form), reason);
  });
}

test("asking for what Despina does anyway needs no word", () => {
  const flags = ["--allow-sagemaker=0", "--allow-vertex-ai=0", "--model-load-gpu-limit=0:1"];
  assert.deepEqual(serve(...flags), serve());
});

test("a value is checked even where the flag has no effect", () => {
  for (const flag of [
    "--grpc-infer-thread-count=1",
    "--grpc-infer-thread-count=129",
    "--grpc-max-response-pool-size=0",
    "--cuda-memory-pool-byte-size=64",
    "--host-policy=gpu_0,cores=1",
    "--sagemaker-safe-port-range=9000",
    "--backend-config=python,shm-default-byte-size=big",
  ]) {
    assert.match(refusal(flag), /^--\S+: expected /);
  }
});
