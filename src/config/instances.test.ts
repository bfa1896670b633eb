import assert from "node:assert/strict";
import { test } from "node:test";
import { instancePlans } from "./instances.ts";
import { filled, withGroups } from "./testing/configs.ts";

function plans(text, gpus = [], gpuFallback = false) {
  const config = withGroups(filled(text), { gpus, gpuFallback });
  assert.deepEqual(withGroups(config, { gpus, gpuFallback }), config);
  return instancePlans(config);
}

const places = (...args) => plans(...args).map(({ name, kind, deviceId }) => `${name} ${kind} ${deviceId}`);

test("by default a model has one instance on each GPU, or else one on the CPU, where ONNX has two", () => {
  assert.deepEqual(places(""), ["m_0 CPU 0"]);
  assert.deepEqual(places('backend: "onnxruntime"'), ["m_0 CPU 0", "m_1 CPU 0"]);
  assert.deepEqual(places('backend: "onnxruntime"', [0, 2]), ["m_0 GPU 0", "m_0 GPU 2"]);
});

test("groups are named by their place, and KIND_AUTO needs all the GPUs that it lists", () => {
  const groups =
    'instance_group [{ count: 2 gpus: 1 }, { name: "spare" gpus: [1, 5] }, { kind: KIND_MODEL }]';
  assert.deepEqual(places(groups, [0, 1]), ["m_0_0 GPU 1", "m_0_1 GPU 1", "spare_0 CPU 0", "m_2_0 MODEL 0"]);
});

test("KIND_GPU with no GPU names the fallback, which then runs it on the CPU", () => {
  const group = "instance_group { kind: KIND_GPU gpus: [0, 1] count: 2 }";
  assert.throws(() => plans(group), /no GPUs are available.*--gpu-fallback=cpu/);
  assert.deepEqual(places(group, [], true), ["m_0_0 CPU 0", "m_0_1 CPU 0"]);
  assert.throws(() => plans(group, [0], true), /unsupported gpu id 1. The GPUs here are 0/);
});

test("a group's limiter settings reach its instances", () => {
  const [plan] = plans('instance_group { passive: true rate_limiter { resources { name: "r" count: 3 } } }');
  assert.deepEqual(
    [plan.passive, plan.priority, plan.resources],
    [true, 1, [{ name: "r", count: 3, global: false }]],
  );
});

test("a group that cannot be served is refused", () => {
  assert.throws(() => plans("instance_group { kind: KIND_CPU gpus: 0 }"), /Remove 'gpus'/);
  assert.throws(() => plans('instance_group { profile: "0" }'), /Remove 'profile'/);
  assert.equal(plans("instance_group { count: 1024 }").length, 1024);
  assert.throws(() => plans("instance_group { count: 1025 }"), /the limit is 1024/);
});
