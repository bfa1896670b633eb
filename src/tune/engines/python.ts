import { join } from "node:path";
import { PYTHON_FOLDER } from "../../backends/python/code.ts";
import { Environments } from "../../backends/python/environments.ts";
import type { Load } from "../../backends/python/installer.ts";
import type { Interpreter } from "../../backends/python/launch.ts";
import { quote, StatusError } from "../../base/status.ts";
import { ENVIRONMENTS, type PinnedEnvironment } from "../../config/environments.ts";
import type { EngineInput } from "./engine.ts";

/** By the name of the pinned environment that meets them. */
const REQUIREMENTS = {
  quantizer: join(PYTHON_FOLDER, "despina_quantizer", "requirements.txt"),
  openvino: join(PYTHON_FOLDER, "backends", "openvino", "requirements.txt"),
};

type EnvironmentName = keyof typeof REQUIREMENTS;

export function loadOf({ model, tools }: EngineInput, abort: AbortSignal): Load {
  return { label: `model ${quote(model.config.name)}`, workers: tools, abort };
}

/** The Python on PATH if it meets the requirements, and otherwise the pinned environment of that name. */
export function openPython(
  name: EnvironmentName,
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
  return environments.openPinned(pinned, REQUIREMENTS[name], loadOf(input, abort));
}

/** Installs what the engines lack. Returns the errors of what could not be installed. */
export async function installEngines(input: EngineInput, abort: AbortSignal): Promise<string[]> {
  const errors: string[] = [];
  for (const name of Object.keys(REQUIREMENTS) as EnvironmentName[]) {
    try {
      await using _python = await openPython(name, { ...input, mayInstall: true }, abort);
    } catch (error) {
      abort.throwIfAborted();
      if (!(error instanceof StatusError)) throw error;
      errors.push(error.message);
    }
  }
  return errors;
}
