import { type EngineName, engineOf } from "../../../config/own-parameters.ts";
import type { ModelDescription } from "../../../service/api.ts";
import type { Engine } from "./engine.ts";
import { LLAMA } from "./llama.ts";
import { UNKNOWN } from "./unknown.ts";
import { VLLM } from "./vllm.ts";

const ENGINES: Readonly<Record<EngineName, Engine>> = { llama: LLAMA, vllm: VLLM };

export function engineFor({ config, inputs }: ModelDescription): Engine {
  const name = engineOf(config);
  return name && inputs.has("sampling_parameters") ? ENGINES[name] : UNKNOWN;
}
