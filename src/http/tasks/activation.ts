import { stringParameter } from "../../config/parameters.ts";
import type { Served } from "../openai/served-model.ts";

/** What turned the model's logits into its scores, if it or one of its steps says so, as the hub's pipelines do. */
export function activationOf({ model, steps }: Served): string | undefined {
  return [model, ...steps()].map(({ config }) => stringParameter(config, "activation")).findLast(Boolean);
}
