import { ensembleSteps } from "../config/tensor-specs.ts";
import type { InferRequest } from "../contract/inference.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { encoded } from "./requests.ts";
import type { ScratchServer } from "./scratch-server.ts";

/**
 * What `target` is sent when `model` gets this request, found by running an ensemble's steps before it one by
 * one. Undefined if that fails, as when a request has more rows than a step takes at once.
 */
export async function inputsReaching(
  target: string,
  model: string,
  request: InferRequest,
  configs: ReadonlyMap<string, ModelConfig>,
  server: ScratchServer,
  abort: AbortSignal,
): Promise<readonly Tensor[] | undefined> {
  if (model === target) return request.inputs;
  const config = configs.get(model);
  const waiting = config ? [...ensembleSteps(config)] : [];
  const tensors = new Map(request.inputs.map((input) => [input.name, input]));
  while (waiting.length > 0) {
    const pending = new Set(waiting.flatMap(({ outputMap }) => Object.values(outputMap)));
    const at = waiting.findIndex(
      ({ inputMap }) => !Object.values(inputMap).some((name) => pending.has(name)),
    );
    const [{ modelName, inputMap, outputMap }] = waiting.splice(at, 1) as [(typeof waiting)[number]];
    const inputs = Object.entries(inputMap).flatMap(([name, source]) => {
      const tensor = tensors.get(source);
      return tensor ? [{ ...tensor, name }] : [];
    });
    const sent = { ...request, inputs, outputs: Object.keys(outputMap) };
    const found = await inputsReaching(target, modelName, sent, configs, server, abort);
    if (found) return found;
    const outputs = await server.infer(encoded(modelName, sent), abort).catch(() => abort.throwIfAborted());
    if (!outputs) return undefined;
    for (const output of outputs) tensors.set(outputMap[output.name] ?? "", output);
  }
  return undefined;
}
