import { closest, distance } from "fastest-levenshtein";
import { invalid, messageOf, quote } from "../base/status.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { ENVIRONMENTS, type PinnedEnvironment } from "./environments.ts";
import { booleanParameter, stringParameter } from "./parameters.ts";
import { keyPath } from "./paths.ts";
import type { Problems } from "./problems.ts";

/** Every `despina.*` parameter. A last word in capitals stands for the name of a tensor. */
export const OWN_PARAMETERS = {
  executeTimeoutSecs: "despina.execute_timeout_secs",
  copyFiles: "despina.copy_files",
  shareWorker: "despina.share_worker",
  splitBatches: "despina.split_batches",
  matryoshka: "despina.matryoshka",
  maxTokens: "despina.max_tokens",
  promptNames: "despina.prompt_names",
  environment: "despina.environment",
  example: "despina.example",
  engine: "despina.engine",
  contextLength: "despina.context_length",
  kvCacheTokens: "despina.kv_cache_tokens",
  slots: "despina.slots",
  threads: "despina.threads",
  gpuLayers: "despina.gpu_layers",
  pad: "despina.pad.INPUT",
  trim: "despina.trim.OUTPUT",
  maxPaddingPercent: "despina.max_padding_percent",
  gateTolerance: "despina.gate.tolerance",
  gateOutputTolerance: "despina.gate.tolerance.OUTPUT",
  gateAccept: "despina.gate.accept",
  gateRecording: "despina.gate.recording",
  gateMaxDriftedPercent: "despina.gate.max_drifted_percent",
  gateMaxRequests: "despina.gate.max_requests",
  gateMaxBytes: "despina.gate.max_bytes",
  gateTimeoutSecs: "despina.gate.timeout_secs",
  traffic: "despina.traffic",
  trafficStickyHeader: "despina.traffic.sticky_header",
  shadow: "despina.shadow",
  shadowTolerance: "despina.shadow.tolerance",
  shadowOutputTolerance: "despina.shadow.tolerance.OUTPUT",
  shadowMaxRequests: "despina.shadow.max_requests",
  shadowMaxBytes: "despina.shadow.max_bytes",
  shadowTimeoutSecs: "despina.shadow.timeout_secs",
  shadowLoadTimeoutSecs: "despina.shadow.load_timeout_secs",
} as const;

/** Those of the llama backend. */
export const LLAMA_PARAMETERS: readonly string[] = (
  ["contextLength", "kvCacheTokens", "slots", "threads", "gpuLayers"] as const
).map((key) => OWN_PARAMETERS[key]);

const NAMES: readonly string[] = Object.values(OWN_PARAMETERS);
const OWNER = "despina";
const TENSOR = /(IN|OUT)PUT$/;

/** What comes before the tensor's name. */
export function prefixOf(name: string): string {
  return name.replace(TENSOR, "");
}

/** What a parameter is called in `--backend-config`. */
export function settingNameOf(key: string): string {
  return key.slice(OWNER.length + 1).replaceAll("_", "-");
}

/** 0 is no limit. */
export function executeTimeoutSecs(config: ModelConfig): number {
  const key = OWN_PARAMETERS.executeTimeoutSecs;
  const text = stringParameter(config, key) ?? "0";
  if (/^\s*(\d+\.?\d*|\.\d+)\s*$/.test(text)) return Number(text);
  throw invalid(`parameter '${key}' is ${quote(text)}, but must be a number of seconds, such as "2.5"`);
}

const ENGINES = ["llama", "vllm"] as const;
export type EngineName = (typeof ENGINES)[number];

/** The engine that gets the model's `sampling_parameters`, if it is known. A model that passes them on names it. */
export function engineOf(config: ModelConfig): EngineName | undefined {
  const text = stringParameter(config, OWN_PARAMETERS.engine);
  const engine = ENGINES.find((name) => name === (text?.trim() ?? config.backend));
  if (engine || text === undefined) return engine;
  throw invalid(`parameter '${OWN_PARAMETERS.engine}' is ${quote(text)}, but must be "llama" or "vllm"`);
}

export function environmentOf(config: ModelConfig): PinnedEnvironment | undefined {
  const text = stringParameter(config, OWN_PARAMETERS.environment);
  const environment = ENVIRONMENTS.find(({ name }) => name === text?.trim());
  if (environment || text === undefined) return environment;
  const names = ENVIRONMENTS.map(({ name }) => `"${name}"`).join(" or ");
  throw invalid(
    `parameter '${OWN_PARAMETERS.environment}' is ${quote(text)}, but must be ${names}. ` +
      "For an environment of your own, set EXECUTION_ENV_PATH.",
  );
}

/** Values that the model accepts, by input: one element, or a flat list of them. */
export function exampleOf(config: ModelConfig): ReadonlyMap<string, readonly unknown[]> {
  const text = stringParameter(config, OWN_PARAMETERS.example) ?? "{}";
  const fault = `parameter '${OWN_PARAMETERS.example}' must be JSON with a value or a list for each input, such as {"city": "Oslo"}`;
  let example: unknown;
  try {
    example = JSON.parse(text);
  } catch {
    throw invalid(fault);
  }
  if (typeof example !== "object" || example === null || Array.isArray(example)) throw invalid(fault);
  const lists = new Map(Object.entries(example).map(([name, value]) => [name, [value].flat()]));
  for (const list of lists.values())
    if (list.length === 0 || list.some((each) => typeof each === "object")) throw invalid(fault);
  return lists;
}

/** Those of padding, of the llama backend, of the gate and of rollouts are checked where they are read. */
const READERS = new Map<string, (config: ModelConfig, key: string) => unknown>([
  [OWN_PARAMETERS.executeTimeoutSecs, executeTimeoutSecs],
  [OWN_PARAMETERS.copyFiles, booleanParameter],
  [OWN_PARAMETERS.shareWorker, booleanParameter],
  [OWN_PARAMETERS.splitBatches, booleanParameter],
  [OWN_PARAMETERS.matryoshka, booleanParameter],
  [OWN_PARAMETERS.engine, engineOf],
  [OWN_PARAMETERS.environment, environmentOf],
  [OWN_PARAMETERS.example, exampleOf],
]);

/** A slip would otherwise go unnoticed: as a slower model, a missing limit, or a bad update that went live. */
export function* ownParameterProblems(config: ModelConfig): Problems {
  for (const key of Object.keys(config.parameters)) {
    const path = keyPath("parameters", key);
    if (!NAMES.some((name) => fits(key, name, prefixOf(name))) && isMeantAsOwn(key)) {
      yield { path, message: `Despina has no such parameter. ${suggestion(key, config)}` };
    }
    try {
      READERS.get(key)?.(config, key);
    } catch (error) {
      yield { path, message: messageOf(error) };
    }
  }
}

function fits(key: string, name: string, prefix: string): boolean {
  return TENSOR.test(name) ? key.startsWith(prefix) : key === prefix;
}

/** Where the first word is misspelt, the rest must be right: a model may have its own `despite_errors`. */
function isMeantAsOwn(key: string): boolean {
  const [, owner = "", rest = ""] = /^([a-z]+)\.(.*)$/s.exec(plain(key)) ?? [];
  if (owner === OWNER) return true;
  const mended = `${OWNER}.${rest}`;
  return distance(owner, OWNER) <= 2 && NAMES.some((name) => fits(mended, name, plain(prefixOf(name))));
}

function suggestion(key: string, { input, output }: ModelConfig): string {
  const tensors = ["", ...[...input, ...output].map(({ name }) => name)];
  const spellings = new Map(
    NAMES.flatMap((name) => tensors.map((tensor) => [plain(name.replace(TENSOR, () => tensor)), name])),
  );
  const typed = plain(key).slice(0, 200);
  const known = [...spellings.keys()];
  const [longer, ...rivals] = known.filter((each) => each.startsWith(typed));
  const best = longer !== undefined && rivals.length === 0 ? longer : closest(typed, known);
  if (best === longer || distance(typed, best) <= best.length / 3)
    return `Did you mean '${spellings.get(best)}'?`;
  return `Use one of ${NAMES.map(quote).join(", ")}.`;
}

function plain(key: string): string {
  return key
    .trim()
    .toLowerCase()
    .replace(/[-_:/ ]/g, ".");
}
