import { StatusError } from "../../base/status.ts";
import { ModelInstanceGroup_Kind as Kind, type ModelConfig } from "../../generated/model_config_pb.ts";
import type { Engine, EngineInput, Variant } from "./engine.ts";
import { ONNXRUNTIME_INT8 } from "./onnxruntime.ts";
import { OPENVINO_BF16, OPENVINO_FP32, OPENVINO_INT8 } from "./openvino.ts";

/** The likeliest to win come first, for a search that is short of time. */
export const ENGINES: readonly Engine[] = [ONNXRUNTIME_INT8, OPENVINO_INT8, OPENVINO_BF16, OPENVINO_FP32];

export interface Skipped {
  readonly name: string;
  /** Why the engine cannot serve the model here, with the remedy if there is one. */
  readonly reason: string;
}

/**
 * Rejects at an abort, once no process of it is left. A variant may still fail to load, as when OpenVINO
 * lacks an operator: the server's error is then the reason to skip it.
 */
export async function makeVariant(
  engine: Engine,
  input: EngineInput,
  abort: AbortSignal,
): Promise<Variant | Skipped> {
  const { name } = engine;
  const reason = whyNoEngine(input.model.config);
  if (reason) return { name, reason };
  try {
    return { name, ...(await engine.make(input, abort)) };
  } catch (error) {
    abort.throwIfAborted();
    if (error instanceof StatusError) return { name, reason: error.message };
    throw error;
  }
}

/** Why every engine would be skipped. */
export function whyNoEngine(config: ModelConfig): string | undefined {
  if (config.backend !== "onnxruntime" && config.platform !== "onnxruntime_onnx")
    return "only a model of the onnxruntime backend has other engines and precisions";
  if (config.instanceGroup.some(({ kind }) => kind === Kind.GPU))
    return "the other engines and precisions are for CPUs, and the model has instances on a GPU";
  if (config.modelOperations?.opLibraryFilename.length) return "the model has custom operators";
  return undefined;
}
