import { resolve } from "node:path";
import { messageOf } from "../../base/status.ts";
import { CLOUD_SCHEMES, cloudLocation } from "../../repository/cloud/table.ts";
import { defaultOptions, type ServerOptions } from "../../server/options.ts";
import { works } from "../flag.ts";
import type { Given } from "../given.ts";
import { UsageError } from "../usage-error.ts";
import {
  bool,
  choice,
  expected,
  integer,
  nonEmpty,
  optionalText,
  presence,
  raisedTo,
  type ValueType,
} from "../values.ts";
import { ON_DEMAND_FLAGS, onDemandOptions } from "./on-demand.ts";

const DEFAULTS = defaultOptions();

/** Names the scheme alone, since the rest of an address may hold credentials. */
function remoteRefusal(path: string): string | undefined {
  try {
    if (cloudLocation(path)) return undefined;
  } catch (error) {
    return messageOf(error);
  }
  const scheme = /^[a-z][a-z\d]+:\/\//i.exec(path)?.[0];
  if (scheme === undefined) return undefined;
  return (
    `Despina cannot read ${scheme} repositories. ` +
    `Mount it, or copy it to a folder, and give that path. An address starts with ${CLOUD_SCHEMES}.`
  );
}

const configName: ValueType<string> = {
  placeholder: "NAME",
  parse(text) {
    if (!/^[^/\\]+$/.test(text)) throw expected("the NAME of configs/NAME.pbtxt, without a folder", text);
    return text;
  },
};

const REPOSITORY = { repeatable: true, refusal: remoteRefusal } as const;

export const MODEL_FLAGS = {
  repository: works(
    "model-repository",
    nonEmpty("DIR"),
    undefined,
    `A folder of models, local or at ${CLOUD_SCHEMES}. Required, except with serve.`,
    REPOSITORY,
  ),
  store: works("model-store", nonEmpty("DIR"), undefined, "The same as --model-repository.", REPOSITORY),
  controlMode: works(
    "model-control-mode",
    choice("none", "poll", "explicit", "on-demand"),
    DEFAULTS.controlMode,
    "Load every model once (none), follow changes to the files (poll), load when told to (explicit), or load a model at its first request (on-demand).",
  ),
  pollSecs: works(
    "repository-poll-secs",
    raisedTo(0),
    DEFAULTS.pollSecs,
    "Time between looks in poll mode; 0 is never.",
  ),
  startupModel: works(
    "load-model",
    nonEmpty("NAME"),
    undefined,
    "A model to load at start in explicit or on-demand mode; '*', alone, is all of them.",
    { repeatable: true },
  ),
  ...ON_DEMAND_FLAGS,
  exitOnError: works("exit-on-error", bool, DEFAULTS.exitOnError, "Exit if a model fails to load at start."),
  strictReadiness: works(
    "strict-readiness",
    bool,
    DEFAULTS.strictReadiness,
    "Report ready only while all models are.",
  ),
  strictOutputs: works(
    "strict-outputs",
    bool,
    DEFAULTS.strictOutputs,
    "Fail a request whose outputs are missing or break the declared type or shape. Otherwise that is logged once.",
    { ours: true },
  ),
  noAutoComplete: works(
    "disable-auto-complete-config",
    presence,
    !DEFAULTS.autoComplete,
    "Require a complete config.pbtxt; take nothing from the model.",
  ),
  strictConfig: works(
    "strict-model-config",
    bool,
    !DEFAULTS.autoComplete,
    "Older form of --disable-auto-complete-config.",
  ),
  configName: works(
    "model-config-name",
    configName,
    DEFAULTS.configName,
    "Use configs/NAME.pbtxt for the models that have it.",
  ),
  namespacing: works(
    "model-namespacing",
    bool,
    DEFAULTS.namespacing,
    "Let repositories hold models of the same name.",
  ),
  loadConcurrency: works(
    "model-load-thread-count",
    raisedTo(1),
    DEFAULTS.loadConcurrency,
    "How many models load at once.",
  ),
  loadRetries: works(
    "model-load-retry-count",
    integer(0),
    DEFAULTS.loadRetries,
    "Further attempts after a failed load.",
  ),
  loadTimeoutSecs: works(
    "model-load-timeout-secs",
    integer(1),
    DEFAULTS.loadTimeoutSecs,
    "A load that takes longer fails.",
    { ours: true },
  ),
  drainTimeoutSecs: works(
    "drain-timeout-secs",
    integer(0),
    DEFAULTS.drainTimeoutSecs,
    "How long an unloaded or replaced model may finish accepted requests and open sequences.",
    { ours: true },
  ),
  trafficOverridesFile: works(
    "traffic-overrides-file",
    optionalText("FILE"),
    undefined,
    "Keeps the splits that are set through the API, so that a restart does not undo a rollback.",
    { ours: true },
  ),
  agentDirectory: works(
    "repoagent-directory",
    optionalText("DIR"),
    undefined,
    "Where the repository agent NAME has its program, as DIR/NAME/agent. The checksum agent is built in.",
  ),
};

type ModelControlOptions = Pick<
  ServerOptions,
  | "repositories"
  | "controlMode"
  | "memoryBudgetBytes"
  | "modelIdleSecs"
  | "pollSecs"
  | "startupModels"
  | "exitOnError"
  | "strictReadiness"
  | "strictOutputs"
  | "autoComplete"
  | "configName"
  | "agentDirectory"
  | "trafficOverridesFile"
  | "namespacing"
  | "loadConcurrency"
  | "loadRetries"
  | "loadTimeoutSecs"
  | "drainTimeoutSecs"
>;

export function modelOptions(given: Given): ModelControlOptions {
  return {
    repositories: repositories(given),
    ...control(given),
    ...onDemandOptions(given, given.get(MODEL_FLAGS.controlMode), given.get(MODEL_FLAGS.namespacing)),
    startupModels: startupModels(given),
    exitOnError: given.get(MODEL_FLAGS.exitOnError),
    strictReadiness: given.get(MODEL_FLAGS.strictReadiness),
    strictOutputs: given.get(MODEL_FLAGS.strictOutputs),
    autoComplete: autoComplete(given),
    configName: given.get(MODEL_FLAGS.configName),
    trafficOverridesFile: given.get(MODEL_FLAGS.trafficOverridesFile),
    agentDirectory: given.get(MODEL_FLAGS.agentDirectory),
    namespacing: given.get(MODEL_FLAGS.namespacing),
    loadConcurrency: given.get(MODEL_FLAGS.loadConcurrency),
    loadRetries: given.get(MODEL_FLAGS.loadRetries),
    loadTimeoutSecs: given.get(MODEL_FLAGS.loadTimeoutSecs),
    drainTimeoutSecs: given.get(MODEL_FLAGS.drainTimeoutSecs),
  };
}

/** A folder named twice counts once; otherwise each of its models would clash with itself. */
function repositories(given: Given): string[] {
  const paths = given.all(MODEL_FLAGS.repository, MODEL_FLAGS.store);
  return [...new Map(paths.map((path) => [resolve(path), path])).values()];
}

function control(given: Given): Pick<ServerOptions, "controlMode" | "pollSecs"> {
  const controlMode = given.get(MODEL_FLAGS.controlMode);
  const pollSecs = given.get(MODEL_FLAGS.pollSecs);
  if (controlMode !== "poll") given.noteUnused([MODEL_FLAGS.pollSecs], "without --model-control-mode=poll");
  if (controlMode !== "poll" || pollSecs > 0) return { controlMode, pollSecs };
  given.note("--repository-poll-secs=0 turns polling off: the models are loaded once.");
  return { controlMode: "none", pollSecs };
}

function startupModels(given: Given): string[] {
  const names = [...new Set(given.all(MODEL_FLAGS.startupModel))];
  if (names.length > 0 && !["explicit", "on-demand"].includes(given.get(MODEL_FLAGS.controlMode))) {
    throw new UsageError(
      "--load-model needs --model-control-mode=explicit or on-demand. The other modes load every model.",
    );
  }
  if (names.length > 1 && names.includes("*")) {
    throw new UsageError("--load-model='*' loads every model, so it must be the only --load-model.");
  }
  return names;
}

function autoComplete(given: Given): boolean {
  if (!given.get(MODEL_FLAGS.noAutoComplete)) return !given.get(MODEL_FLAGS.strictConfig);
  given.noteUnused([MODEL_FLAGS.strictConfig], "beside --disable-auto-complete-config");
  return false;
}
