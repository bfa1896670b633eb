import { Environments } from "../../backends/python/environments.ts";
import type { Load } from "../../backends/python/installer.ts";
import type { Interpreter } from "../../backends/python/launch.ts";
import { quote } from "../../base/status.ts";
import { ENVIRONMENTS, type PinnedEnvironment } from "../../config/environments.ts";
import type { EngineInput } from "./engine.ts";

export function loadOf({ model, tools }: EngineInput, abort: AbortSignal): Load {
  return { label: `model ${quote(model.config.name)}`, workers: tools, abort };
}

/** The Python on PATH if it meets the `requirements`, and otherwise the pinned environment of that name. */
export function openPython(
  name: string,
  requirements: string,
  input: EngineInput,
  abort: AbortSignal,
): Promise<Interpreter> {
  const pinned = ENVIRONMENTS.find((each) => each.name === name) as PinnedEnvironment;
  const environments = new Environments({
    workers: input.tools,
    installEnvironments: input.mayInstall,
    installRequirements: false,
    hasGpu: false,
  });
  return environments.openPinned(pinned, requirements, loadOf(input, abort));
}
