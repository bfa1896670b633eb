import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { MAX_SERIES } from "./custom.ts";
import { DEFAULT_METRICS_OPTIONS } from "./options.ts";
import { Registry } from "./registry.ts";
import { scrape } from "./testing/scrape.ts";

function start() {
  return new Registry({ ...DEFAULT_METRICS_OPTIONS, cpu: false }, new FakeClock());
}

/** An owner whose family 1 is `jars`, with metric 1 in it. */
function define(registry, kind, labels = {}, buckets = undefined) {
  const owner = registry.openOwner();
  owner.openFamily(1, "jars", "Jars", kind);
  owner.openMetric(1, 1, labels, buckets);
  return owner;
}

test("a gauge's text is escaped", async () => {
  const registry = start();
  const owner = registry.openOwner();
  owner.openFamily(1, "a:b", 'one\\\n"two"', "gauge");
  assert.equal(await registry.render(), "");
  owner.openMetric(2, 1, { text: 'a"b\\c\nd' }, undefined);
  owner.set(2, 10);
  owner.increment(2, Number.NEGATIVE_INFINITY);
  const lines = [
    String.raw`# HELP a:b one\\\n"two"`,
    "# TYPE a:b gauge",
    String.raw`a:b{text="a\"b\\c\nd"} -Inf`,
  ];
  assert.equal(await registry.render(), `${lines.join("\n")}\n`);
});

test("a histogram's buckets are cumulative and include their edges", async () => {
  const registry = start();
  const owner = define(registry, "histogram", {}, [0.5, 2.5, Number.POSITIVE_INFINITY]);
  for (const value of [0.25, 0.5, 2, 40]) owner.observe(1, value);
  assert.deepEqual(Object.fromEntries(await scrape(registry)), {
    jars_count: 4,
    jars_sum: 42.75,
    'jars_bucket{le="0.5"}': 2,
    'jars_bucket{le="2.5"}': 3,
    'jars_bucket{le="+Inf"}': 4,
  });
});

test("owners share a sample, which goes with the last, and its name is then free", async () => {
  const registry = start();
  const first = define(registry, "counter", { a: "1", b: "2" });
  const second = define(registry, "counter", { b: "2", a: "1", c: "" });
  first.openMetric(2, 1, { a: "alone" }, undefined);
  first.increment(1, 2);
  second.increment(1, 0.5);
  first[Symbol.dispose]();
  first[Symbol.dispose]();
  assert.equal(second.value(1), 2.5);
  assert.deepEqual([...(await scrape(registry))], [['jars{a="1",b="2"}', 2.5]]);
  second.closeFamily(1);
  assert.equal(await registry.render(), "");
  assert.throws(() => second.value(1), /'MetricFamily' has been deleted/);
  assert.throws(() => first.openFamily(1, "late", "", "gauge"), { code: "UNAVAILABLE" });
  assert.equal(define(registry, "gauge", { a: "1", b: "2" }).value(1), 0);
});

test("a sample stays until each family handle that opened it is closed", async () => {
  const registry = start();
  const owner = define(registry, "gauge");
  for (const family of [2, 3]) owner.openFamily(family, "jars", "", "gauge");
  for (const metric of [2, 3]) owner.openMetric(metric, 2, {}, undefined);
  owner.set(1, 4);
  owner.closeFamily(1);
  assert.equal(owner.value(3), 4);
  owner.closeFamily(2);
  assert.equal(await registry.render(), "");
});

test("misuse throws and changes nothing", async () => {
  const registry = start();
  const owner = define(registry, "counter");
  owner.openFamily(2, "weight", "", "histogram");
  owner.openMetric(2, 2, {}, [1]);
  owner.openFamily(3, "depth_sum", "", "gauge");
  const before = await registry.render();
  const family =
    (name, kind, description = "") =>
    () =>
      owner.openFamily(9, name, description, kind);
  const metric = (handle, labels, buckets) => () => owner.openMetric(9, handle, labels, buckets);
  for (const [misuse, message] of [
    [() => owner.increment(1, -1), /cannot be incremented by -1/],
    [() => owner.increment(1, Number.NaN), /cannot be incremented by NaN/],
    [() => owner.set(1, 1), /does not support set/],
    [() => owner.observe(1, 1), /does not support observe/],
    [() => owner.increment(2, 1), /does not support increment/],
    [() => owner.value(2), /does not support value/],
    [() => owner.observe(2, Number.NaN), /NaN/],
    [() => owner.openFamily(1, "other", "", "gauge"), /already open/],
    [() => owner.openMetric(1, 1, { a: "b" }, undefined), /already open/],
    [family("jars", "gauge"), /counter 'jars' already exports/],
    [family("weight_count", "counter"), /histogram 'weight' already exports/],
    [family("depth", "histogram"), /gauge 'depth_sum' already exports/],
    [family("nv_cpu_utilization", "gauge"), /the server already exports/],
    [family("nv_inference", "histogram"), /the server already exports 'nv_inference_count'/],
    [family("a b", "gauge"), /cannot name/],
    [family("a\n", "gauge"), /cannot name/],
    [family("long", "gauge", "x".repeat(5000)), /at most/],
    [metric(8, {}), /deleted/],
    [metric(1, { "a-b": "" }), /cannot name a label/],
    [metric(1, { __name__: "x" }), /cannot name a label/],
    [metric(1, { a: "x".repeat(5000) }), /at most/],
    [metric(1, {}, [1]), /cannot have buckets/],
    [metric(2, {}), /needs buckets/],
    [metric(2, {}, [2]), /other buckets/],
    [metric(2, { a: "b" }, [2, 1]), /greater than the last/],
    [metric(2, { a: "b" }, [Number.NaN]), /must be numbers/],
    [metric(2, { le: "1" }, [1]), /'le'/],
  ]) {
    assert.throws(misuse, { name: "StatusError", message });
  }
  assert.equal(await registry.render(), before);
  family("depth", "gauge")();
});

test("an owner's series are bounded, buckets included, and closing makes room", () => {
  const registry = start();
  const owner = define(
    registry,
    "histogram",
    {},
    Array.from({ length: MAX_SERIES - 4 }, (_, at) => at),
  );
  owner.openFamily(2, "lids", "", "gauge");
  owner.openMetric(2, 2, { id: "a" }, undefined);
  owner.openMetric(3, 2, { id: "a" }, undefined);
  assert.throws(() => owner.openMetric(4, 2, { id: "b" }, undefined), /more than 50000 series/);
  owner.closeFamily(1);
  owner.openMetric(4, 2, { id: "b" }, undefined);
  assert.equal(owner.value(4), 0);
});
