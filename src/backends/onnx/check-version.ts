import type { Findings } from "../../config/findings.ts";
import type { CompletedConfig, VersionFiles } from "../descriptor.ts";
import { graphProblems } from "./check.ts";
import { completed } from "./complete.ts";
import { checkExternalData } from "./external-data.ts";
import { findModelFile, readGraph } from "./graph.ts";
import { needsInference } from "./inferred.ts";
import { sessionPlan } from "./session-plan.ts";
import { backendSettings } from "./settings.ts";

const NEVER_ABORTED = new AbortController().signal;
const FILE_FIELD = "default_model_filename";

/** For `despina check`: the steps of a load that need no worker. */
export async function checkVersion(source: VersionFiles, findings: Findings): Promise<CompletedConfig> {
  const settings = backendSettings(new Map());
  const instance = { name: source.config.name, kind: "CPU", deviceId: 0, siblings: 1 } as const;
  await findings.attempt("optimization.execution_accelerators", () =>
    sessionPlan(source.config, instance, settings, 1),
  );
  const file = await findings.attempt(FILE_FIELD, () => findModelFile(source));
  const graph = file ? await findings.attempt(FILE_FIELD, () => readGraph(file, NEVER_ABORTED)) : undefined;
  if (file && graph) await findings.attempt(FILE_FIELD, () => checkExternalData(file, graph));
  const config =
    graph &&
    (await findings.attempt("max_batch_size", () =>
      completed(source.config, graph, settings.defaultMaxBatchSize),
    ));
  if (graph && config) findings.add(graphProblems(config, graph));
  return {
    config: config ?? source.config,
    isOpen: !graph || !config || needsInference(source.config, graph),
  };
}
