import assert from "node:assert/strict";
import { test } from "node:test";
import { visibleGpus } from "./gpus.ts";

const LISTING = `GPU 0: NVIDIA A100 (UUID: GPU-aa11)
  MIG 1g.5gb Device 0: (UUID: MIG-cc33)
GPU 1: NVIDIA A100 (UUID: GPU-aa22)
GPU 2: NVIDIA A100 (UUID: GPU-bb22)
`;

test("without a selection, every GPU has an id", () => {
  assert.deepEqual(visibleGpus(LISTING, undefined), [0, 1, 2]);
  assert.deepEqual(visibleGpus("", undefined), []);
});

test("selected devices are numbered from 0, by index or by the start of a UUID", () => {
  assert.deepEqual(visibleGpus(LISTING, "2"), [0]);
  assert.deepEqual(visibleGpus(LISTING, "2, GPU-aa1"), [0, 1]);
  assert.deepEqual(visibleGpus(LISTING, "MIG-cc33"), [0]);
});

test("a selection ends at an entry that names no single device, and a repeat voids it", () => {
  for (const none of ["", "-1", "3", "GPU-aa", "none,0", "1,1"])
    assert.deepEqual(visibleGpus(LISTING, none), []);
  assert.deepEqual(visibleGpus(LISTING, "0,7,1"), [0]);
});
