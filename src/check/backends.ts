import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { graphProblems } from "../backends/onnx/check.ts";
import { completed } from "../backends/onnx/complete.ts";
import { findModelFile, readGraph } from "../backends/onnx/graph.ts";
import { sessionPlan } from "../backends/onnx/session-plan.ts";
import { backendSettings } from "../backends/onnx/settings.ts";
import { findBackendFile, isFile } from "../backends/python/code.ts";
import { BUILT_IN, missingBackend } from "../backends/table.ts";
import { quote } from "../base/status.ts";
import { MODEL_FORMATS } from "../config/formats.ts";
import { suggestName } from "../config/suggest.ts";
import { isEnsemble } from "../config/tensor-specs.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { Findings } from "./findings.ts";

/** A configuration, with what the files of one version say about it. */
export interface Completion {
  readonly config: ModelConfig;
  /** Whether a load may add to it: the model's code does, or its file could not be read. */
  readonly isOpen: boolean;
}

interface Version {
  readonly directory: string;
  readonly version: number;
  readonly config: ModelConfig;
}

const NEVER_ABORTED = new AbortController().signal;
const FILE_FIELD = "default_model_filename";

/** Looks at the model's own file in each version. */
export async function checkBackend(
  { directory, config, versions }: Omit<Version, "version"> & { readonly versions: readonly number[] },
  backendDirectory: string | undefined,
  findings: Findings,
): Promise<Map<number, Completion>> {
  const completions = new Map<number, Completion>();
  const { backend } = config;
  if (isEnsemble(config) || backend === "") return completions;
  const isOurs = BUILT_IN.includes(backend) || backend === "pytorch";
  const backendFile = isOurs ? undefined : await findBackendFile(backend, backendDirectory);
  if (!isOurs && !backendFile) {
    const isTritons = MODEL_FORMATS.some((format) => format.backend === backend);
    const guess = backend === "onnx" ? "onnxruntime" : backend;
    const fix =
      guess !== backend ? `Did you mean ${quote(guess)}?` : suggestName(guess, [...BUILT_IN, "pytorch"], "");
    const message =
      fix && !isTritons
        ? `Despina has no backend ${quote(backend)}. ${fix}`
        : missingBackend(backend).message;
    findings.error(findings.wrote("backend") ? "backend" : "platform", message);
  }
  for (const version of versions) {
    const source = { directory, version, config };
    if (backend === "onnxruntime") completions.set(version, await checkOnnx(source, findings));
    else if (isOurs) completions.set(version, { config, isOpen: await checkCode(source, findings) });
    else
      completions.set(version, {
        config,
        isOpen: !backendFile || completesItself(await readFile(backendFile, "utf8")),
      });
  }
  return completions;
}

async function checkOnnx(source: Version, findings: Findings): Promise<Completion> {
  const settings = backendSettings(new Map());
  const instance = { name: source.config.name, kind: "CPU", deviceId: 0, siblings: 1 } as const;
  await findings.attempt("optimization.execution_accelerators", () =>
    sessionPlan(source.config, instance, settings, 1),
  );
  const graph = await findings.attempt(FILE_FIELD, async () =>
    readGraph(await findModelFile(source), NEVER_ABORTED),
  );
  const config =
    graph &&
    (await findings.attempt("max_batch_size", () =>
      completed(source.config, graph, settings.defaultMaxBatchSize),
    ));
  if (graph && config) findings.add(graphProblems(config, graph));
  return { config: config ?? source.config, isOpen: !config };
}

/** Returns whether the configuration is open. */
async function checkCode({ directory, version, config }: Version, findings: Findings): Promise<boolean> {
  const folder = join(directory, String(version));
  const file = join(folder, config.defaultModelFilename);
  if (config.backend === "pytorch") {
    for (const side of ["input", "output"] as const) {
      if (config[side].length === 0)
        findings.error(side, `a PyTorch file does not describe its tensors. Add each '${side}'.`);
    }
  }
  if (!(await isFile(file))) {
    const [other] = (await readdir(folder)).filter((name) => /\.(py|pt|m?[jt]s)$/.test(name));
    const fix = other ? `Rename ${quote(other)}, or name it in '${FILE_FIELD}'.` : "Put the model there.";
    findings.error(FILE_FIELD, `unable to find ${quote(file)}. ${fix}`);
    return true;
  }
  if (config.backend !== "python") return config.backend === "typescript";
  const code = await readFile(file, "utf8");
  if (!file.endsWith(".py")) {
    findings.error(FILE_FIELD, `the file of a Python model must end with '.py'. Rename ${quote(file)}.`);
  } else if (!/TritonPythonModel|import\s+\*/.test(code)) {
    findings.error(
      FILE_FIELD,
      `${quote(file)} has no class 'TritonPythonModel'. Give the model's class that name.`,
    );
  }
  return completesItself(code);
}

/** A class that is imported, or that has a base, may do so from another file. */
function completesItself(code: string): boolean {
  return code.includes("auto_complete_config") || !/^class TritonPythonModel\s*(\((object)?\))?:/m.test(code);
}
