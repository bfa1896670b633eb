import { works } from "../flag.ts";
import type { Given } from "../given.ts";
import { UsageError } from "../usage-error.ts";
import { expected, integer, type ValueType } from "../values.ts";

/** Less is a size whose unit has been left out. */
const LEAST_BYTES = 1_000_000;

/** As in Kubernetes, `G` is a power of 1000 and `Gi` one of 1024. */
const size: ValueType<number> = {
  placeholder: "SIZE",
  parse(text) {
    const [, digits, unit, binary] =
      /^\s*(\d+\.?\d*)\s*(?:([kmgt])(i)?)?b?\s*$/.exec(text.toLowerCase()) ?? [];
    const bytes = Number(digits) * (binary ? 1024 : 1000) ** (unit ? "kmgt".indexOf(unit) + 1 : 0);
    if (!(bytes >= LEAST_BYTES)) throw expected("a size of at least 1MB, such as 512MiB or 8GB", text);
    return Math.round(bytes);
  },
};

export const ON_DEMAND_FLAGS = {
  memoryBudget: works(
    "memory-budget",
    size,
    undefined,
    "In on-demand mode, unload idle models to keep their workers within this, such as 8GiB.",
    { ours: true },
  ),
  modelIdleSecs: works(
    "model-idle-secs",
    integer(1),
    undefined,
    "In on-demand mode, unload a model that has had no request for this long.",
    { ours: true },
  ),
};

export function onDemandOptions(
  given: Given,
  controlMode: string,
  namespacing: boolean,
): { memoryBudgetBytes: number | undefined; modelIdleSecs: number | undefined } {
  const memoryBudgetBytes = given.get(ON_DEMAND_FLAGS.memoryBudget);
  const modelIdleSecs = given.get(ON_DEMAND_FLAGS.modelIdleSecs);
  const limited = memoryBudgetBytes !== undefined || modelIdleSecs !== undefined;
  if (controlMode !== "on-demand") {
    if (limited)
      throw new UsageError("--memory-budget and --model-idle-secs need --model-control-mode=on-demand.");
  } else if (namespacing) {
    throw new UsageError(
      "--model-control-mode=on-demand finds a model by its name alone. Drop --model-namespacing, and rename the models that clash.",
    );
  } else if (memoryBudgetBytes !== undefined && process.platform !== "linux") {
    throw new UsageError("--memory-budget needs Linux to measure the workers. Use --model-idle-secs.");
  } else if (!limited) {
    given.note(
      "models stay loaded once asked for. To unload them, set --memory-budget or --model-idle-secs.",
    );
  }
  return { memoryBudgetBytes, modelIdleSecs };
}
