import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { MAX_RESPONSE_KEYS } from "./model-counts.ts";
import { DEFAULT_METRICS_OPTIONS } from "./options.ts";
import { Registry } from "./registry.ts";
import { scrape } from "./testing/scrape.ts";

const MODEL = {
  name: "m",
  version: 1,
  namespace: undefined,
  tags: {},
  decoupled: false,
  cached: false,
  firstResponseBuckets: undefined,
};
const M = 'model="m",version="1"';
const TIMES = { startUs: 110, inputUs: 1, inferUs: 20, outputUs: 3 };

function start(options = {}) {
  return new Registry({ ...DEFAULT_METRICS_OPTIONS, cpu: false, ...options }, new FakeClock());
}

test("a model's work shows under Triton's names and in its statistics", async () => {
  const registry = start();
  const meter = registry.openModel(MODEL);
  meter.loaded(2_500_000);
  meter.succeeded(3, 100, TIMES, 150);
  meter.succeeded(1, 105, TIMES, 150);
  meter.executed(4, TIMES);
  meter.executed(2, TIMES);
  meter.failed("BACKEND", 100, 107);
  meter.restarted();

  const page = await scrape(registry);
  const expected = {
    nv_inference_request_success: 2,
    nv_inference_count: 4,
    nv_inference_exec_count: 2,
    nv_inference_request_duration_us: 95,
    nv_inference_queue_duration_us: 15,
    nv_inference_compute_input_duration_us: 2,
    nv_inference_compute_infer_duration_us: 40,
    nv_inference_compute_output_duration_us: 6,
    nv_model_load_duration_secs: 2.5,
    despina_instance_restarts_total: 1,
  };
  for (const [name, value] of Object.entries(expected)) assert.equal(page.get(`${name}{${M}}`), value, name);
  assert.equal(page.get('nv_inference_request_failure{model="m",reason="BACKEND",version="1"}'), 1);
  assert.equal(page.get('nv_inference_request_failure{model="m",reason="OTHER",version="1"}'), 0);
  assert.doesNotMatch(await registry.render(), /summary|histogram|nv_cache|nv_cpu/);

  const statistics = meter.statistics();
  assert.deepEqual(statistics.inference_stats.success, { count: 2, ns: 95_000 });
  assert.deepEqual(statistics.inference_stats.fail, { count: 1, ns: 7000 });
  assert.deepEqual(
    statistics.batch_stats.map((batch) => batch.batch_size),
    [2, 4],
  );
  assert.ok(statistics.last_inference > 0 && statistics.last_inference <= Date.now());
  assert.deepEqual(meter.statistics(), statistics);
});

test("an ensemble's request counts in every stage, and no duration is negative", () => {
  const meter = start().openModel(MODEL);
  meter.succeeded(1, 0, undefined, 9);
  meter.succeeded(1, 111, TIMES, 150);
  const { queue, compute_infer } = meter.statistics().inference_stats;
  assert.deepEqual(
    [queue, compute_infer],
    [
      { count: 2, ns: 0 },
      { count: 2, ns: 20_000 },
    ],
  );
});

test("a cache hit is a success but no inference, and shows only where there is a cache", async () => {
  for (const cache of [true, false]) {
    const registry = start({ cache });
    const meter = registry.openModel({ ...MODEL, cached: true });
    meter.cacheHit(0, 4, 10);
    meter.cacheMiss(7);
    const page = await scrape(registry);
    assert.equal(page.get(`nv_inference_request_success{${M}}`), 1);
    assert.equal(page.get(`nv_inference_count{${M}}`), 0);
    assert.equal(page.get(`nv_inference_queue_duration_us{${M}}`), 6);
    assert.equal(page.get(`nv_cache_num_hits_per_model{${M}}`), cache ? 1 : undefined);
    assert.equal(page.get(`nv_cache_miss_duration_per_model{${M}}`), cache ? 7 : undefined);
  }
});

test("overlapping generations share their counts, which go with the last", async () => {
  const registry = start();
  const [old, next] = [registry.openModel(MODEL), registry.openModel(MODEL)];
  old.succeeded(1, 0, undefined, 1);
  old[Symbol.dispose]();
  old[Symbol.dispose]();
  next.succeeded(1, 0, undefined, 1);
  assert.equal((await scrape(registry)).get(`nv_inference_count{${M}}`), 2);
  next[Symbol.dispose]();
  assert.equal(await registry.render(), "");

  registry.openModel(MODEL);
  next[Symbol.dispose]();
  next.succeeded(1, 0, undefined, 1);
  assert.equal((await scrape(registry)).get(`nv_inference_count{${M}}`), 0);
});

test("a reload's tags show once it has loaded", async () => {
  const registry = start();
  registry.openModel(MODEL).loaded(1);
  const next = registry.openModel({ ...MODEL, tags: { team: "moons" } });
  assert.ok((await scrape(registry)).has(`nv_inference_count{${M}}`));
  next.loaded(1);
  assert.ok((await scrape(registry)).has(`nv_inference_count{_team="moons",${M}}`));
});

test("any name, namespace or tag gives a valid page", async () => {
  const registry = start();
  const tags = { "a-b": "1", "a.b": "2", _name__: "3" };
  registry.openModel({ ...MODEL, name: 'a"\\\n', namespace: "n", tags });
  const labels = String.raw`_a_b="2",_name__="3",model="a\"\\\n",namespace="n",version="1"`;
  assert.ok((await scrape(registry)).has(`nv_inference_count{${labels}}`));
});

test("gauges are read at each scrape, from every generation that is watched", async () => {
  const registry = start();
  let pending = 1;
  registry.openModel(MODEL).watch({ pending: () => 10, pids: () => [], executionAgeUs: () => 0 });
  const watch = registry
    .openModel(MODEL)
    .watch({ pending: () => pending, pids: () => [process.pid], executionAgeUs: () => 0 });
  pending = 2;
  const page = await scrape(registry);
  assert.equal(page.get(`nv_inference_pending_request_count{${M}}`), 12);
  assert.equal(page.get(`despina_model_instances{${M}}`), 1);
  if (process.platform === "linux") assert.ok(Number(page.get(`despina_model_memory_bytes{${M}}`)) > 1e6);
  watch[Symbol.dispose]();
  assert.equal((await scrape(registry)).get(`nv_inference_pending_request_count{${M}}`), 10);
});

test("summaries can stand in for the latency counters", async () => {
  const summaryQuantiles = [0.9, 0.5, 0.9].map((quantile) => ({ quantile, error: 0.01 }));
  const registry = start({ counterLatencies: false, summaryLatencies: true, summaryQuantiles });
  const meter = registry.openModel(MODEL);
  for (const endUs of [10, 20, 30]) meter.succeeded(1, 0, undefined, endUs);
  const page = await scrape(registry);
  const name = "nv_inference_request_summary_us";
  const series = [`_count{${M}}`, `_sum{${M}}`, `{${M},quantile="0.5"}`, `{${M},quantile="0.9"}`];
  assert.deepEqual(
    series.map((rest) => page.get(name + rest)),
    [3, 60, 20, 30],
  );
  const quantiles = (await registry.render()).match(/(?<=request_summary_us.*quantile=")[^"]+/g);
  assert.deepEqual(quantiles, ["0.5", "0.9"]);
  assert.equal(page.get(`nv_inference_request_duration_us{${M}}`), undefined);
  assert.equal(page.get(`nv_inference_request_success{${M}}`), 3);
});

test("each request counts once in the histogram of first responses", async () => {
  for (const decoupled of [true, false]) {
    const registry = start({ histogramLatencies: true });
    const meter = registry.openModel({ ...MODEL, decoupled, firstResponseBuckets: [8, 2, 2] });
    meter.firstResponse(2000);
    meter.succeeded(1, 0, undefined, 5000);
    const page = await scrape(registry);
    const bucket = (edge) => page.get(`nv_inference_first_response_histogram_ms_bucket{${M},le="${edge}"}`);
    assert.deepEqual(["2", "8", "+Inf"].map(bucket), [decoupled ? 1 : 0, 1, 1]);
  }
});

test("an endless stream makes a bounded number of response statistics", () => {
  const meter = start().openModel({ ...MODEL, decoupled: true });
  for (let index = 0; index < MAX_RESPONSE_KEYS + 5; index++) meter.responded(index, "success", 2);
  meter.responded(0, "cancel", 3);
  const responses = meter.statistics().response_stats;
  assert.equal(Object.keys(responses).length, MAX_RESPONSE_KEYS);
  assert.deepEqual(responses[MAX_RESPONSE_KEYS - 1].success, { count: 6, ns: 12_000 });
  assert.deepEqual([responses[0].cancel.ns, responses[0].compute_infer.ns], [3000, 2000]);
});
