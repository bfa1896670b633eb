import type { BackendDescriptor } from "../descriptor.ts";

/** Triton's own, which is Python-based. Users bring it, as they bring vLLM. */
export const VLLM: BackendDescriptor = {
  name: "vllm",
  formats: [],
  alternative:
    "It runs Triton's: copy what is in src/ of github.com/triton-inference-server/vllm_backend into " +
    "DIR/vllm/, and give --backend-directory=DIR.",
};
