import { create } from "@bufbuild/protobuf";
import { cloneConfig } from "../../config/written-zero.ts";
import { type ModelConfig, ModelParameterSchema } from "../../generated/model_config_pb.ts";

export function setParameter(config: ModelConfig, key: string, value: string): void {
  config.parameters[key] = create(ModelParameterSchema, { stringValue: value });
}

/**
 * A copy whose instances have this many threads each, on ONNX Runtime or OpenVINO; 0 leaves it to the backend.
 * Set the instances first: OpenVINO's parameter counts the threads of them all.
 */
export function withThreads(given: ModelConfig, threads: number): ModelConfig {
  const config = cloneConfig(given);
  const instances = config.instanceGroup.reduce((sum, { count }) => sum + Math.max(count, 1), 0) || 1;
  const [key, count] =
    config.backend === "openvino"
      ? ["INFERENCE_NUM_THREADS", threads * instances]
      : ["intra_op_thread_count", threads];
  if (count > 0) setParameter(config, key, String(count));
  else delete config.parameters[key];
  return config;
}
