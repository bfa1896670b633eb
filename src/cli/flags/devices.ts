import { defaultOptions } from "../../server/options.ts";
import { ignored, refused, works } from "../flag.ts";
import type { Given } from "../given.ts";
import { bool, bytes, choice, decimal, expected, integer, named, pair, type ValueType } from "../values.ts";

const NO_CUDA_MEMORY = "The server keeps no pool of CUDA memory; each worker's runtime manages its own.";

const device = named("GPU", integer(0));

const hostPolicy: ValueType<string> = {
  placeholder: "POLICY,KEY=VALUE",
  parse(text) {
    if (/^[^,]+,(numa-node|cpu-cores)=./.test(text)) return text;
    throw expected("POLICY,numa-node=N or POLICY,cpu-cores=LIST", text);
  },
};

export const DEVICE_FLAGS = {
  gpuFallback: works(
    "gpu-fallback",
    choice("cpu", "none"),
    defaultOptions().gpuFallback ? "cpu" : "none",
    "With no GPU that their backend can use, run KIND_GPU instances on the CPU, or fail their load.",
    { ours: true },
  ),
  pinnedPool: ignored("pinned-memory-pool-byte-size", bytes(), "The server pins no memory."),
  cudaPool: ignored("cuda-memory-pool-byte-size", pair(device, ":", bytes()), NO_CUDA_MEMORY),
  cudaAddresses: ignored("cuda-virtual-address-size", pair(device, ":", bytes()), NO_CUDA_MEMORY),
  peerAccess: ignored("enable-peer-access", bool, NO_CUDA_MEMORY),
  computeCapability: ignored(
    "min-supported-compute-capability",
    decimal(),
    "Despina does not pick GPUs by capability. Hide a GPU with CUDA_VISIBLE_DEVICES.",
  ),
  bufferThreads: ignored("buffer-manager-thread-count", integer(), "No pool of threads copies tensors."),
  hostPolicy: ignored(
    "host-policy",
    hostPolicy,
    "Instances are not pinned. Start Despina under taskset or numactl.",
  ),
  loadLimit: refused(
    "model-load-gpu-limit",
    pair(device, ":", named("FRACTION", decimal(0, 1))),
    "Despina does not measure GPU memory at a load, so it cannot keep a limit below 1. Remove the flag, and choose what is loaded with --model-control-mode=explicit.",
    { repeatable: true, onlyWhen: ([, fraction]) => fraction < 1 },
  ),
};

export function gpuFallback(given: Given): boolean {
  return given.get(DEVICE_FLAGS.gpuFallback) === "cpu";
}
