import type { InferRequest } from "../../contract/inference.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { Shape } from "../../tensor/tensor.ts";

/** Whether a request may join the batch that `first` began, if there is room. */
export type BatchRule = (first: InferRequest, next: InferRequest) => boolean;

/**
 * Requests share a batch if they have the same inputs with the same shapes. An input that is ragged or
 * will be padded may have any shape. Implicit state counts as an input.
 */
export function batchRuleOf(config: ModelConfig, padded: Iterable<string> = []): BatchRule {
  if (!inputsCanDiffer(config)) return () => true;
  const ragged = config.input.filter((input) => input.allowRaggedBatch).map(({ name }) => name);
  const anyShape = new Set([...ragged, ...padded]);
  return (first, next) =>
    first.inputs.length === next.inputs.length &&
    first.inputs.every((input) => {
      const other = next.inputs.find(({ name }) => name === input.name);
      return other !== undefined && (anyShape.has(input.name) || sameRowShape(input.shape, other.shape));
    });
}

function inputsCanDiffer(config: ModelConfig): boolean {
  const choice = config.schedulingChoice;
  const states = choice.case === "sequenceBatching" ? choice.value.state : [];
  return (
    config.input.some((input) => input.optional) ||
    [...config.input, ...states].some(({ dims }) => dims.includes(-1n))
  );
}

function sameRowShape(a: Shape, b: Shape): boolean {
  if (a.length !== b.length) return false;
  for (let axis = 1; axis < a.length; axis++) if (a[axis] !== b[axis]) return false;
  return true;
}
