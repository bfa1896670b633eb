import { quote } from "../base/status.ts";
import { readTolerance, type Tolerance, toleranceProblem } from "../compare/tolerance.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { OWN_PARAMETERS, prefixOf } from "./own-parameters.ts";
import {
  type Complain,
  complainTo,
  type Limit,
  limitParameter,
  parametersByOutput,
  stringParameter,
} from "./parameters.ts";
import { type Problem, refuseAny } from "./problems.ts";

export const TOLERANCE = OWN_PARAMETERS.gateTolerance;
export const ACCEPT = OWN_PARAMETERS.gateAccept;
export const RECORDING = OWN_PARAMETERS.gateRecording;
const FOR_OUTPUT = prefixOf(OWN_PARAMETERS.gateOutputTolerance);

const LIMITS = {
  gateMaxDriftedPercent: [0, 0, 100],
  gateMaxRequests: [32, 1, 10_000],
  gateMaxBytes: [16 * 2 ** 20, 1024, 2 ** 30],
  gateTimeoutSecs: [60, 1, 86_400],
} satisfies Record<string, Limit>;

const KEYS: readonly string[] = Object.values(OWN_PARAMETERS).filter((key) => key.includes(".gate."));

/** What the `despina.gate.*` parameters say. */
export interface Gate {
  toleranceOf(output: string): Tolerance;
  /** Of the sample's requests. */
  readonly maxDriftedPercent: number;
  readonly maxRequests: number;
  readonly maxBytes: number;
  readonly timeoutSecs: number;
  /** An update that gives it a new value is not checked. */
  readonly accept: string;
  /** The path of a recording that takes the sample's place, from the model's folder. */
  readonly recording: string | undefined;
  /** Those that the recording does not judge. */
  readonly acceptedVersions: readonly number[];
}

/** Undefined for a model whose updates are not gated. Throws an InvalidConfigError. */
export function gateOf(config: ModelConfig): Gate | undefined {
  const problems: Problem[] = [];
  const gate = read(config, problems);
  refuseAny(config.name, problems);
  return gate;
}

export function gateProblems(config: ModelConfig): Problem[] {
  const problems: Problem[] = [];
  read(config, problems);
  return problems;
}

function read(config: ModelConfig, problems: Problem[]): Gate | undefined {
  const complain = complainTo(problems);
  const keys = Object.keys(config.parameters);
  const own = keys.filter((key) => KEYS.includes(key) || key.startsWith(FOR_OUTPUT));
  const [first] = own;
  if (first === undefined) return undefined;

  const scheduling = config.schedulingChoice.case;
  if (scheduling === "ensembleScheduling") {
    complain(first, "an ensemble has no gate of its own. Set this on the models of its steps.");
  } else if (scheduling === "sequenceBatching") {
    complain(
      first,
      "a request of a sequence cannot be replayed without its state. Remove the 'despina.gate.*' parameters.",
    );
  } else if (!own.includes(TOLERANCE)) {
    complain(
      first,
      `the gate is off without '${TOLERANCE}'. Set that too, for example to "0.001" or to "any".`,
    );
  }
  const general = toleranceIn(config, TOLERANCE, complain);
  const byOutput = parametersByOutput(
    config,
    FOR_OUTPUT,
    (key) => toleranceIn(config, key, complain),
    complain,
  );
  const limit = (name: keyof typeof LIMITS): number =>
    limitParameter(config, OWN_PARAMETERS[name], LIMITS[name], complain);
  const accept = stringParameter(config, ACCEPT)?.trim() ?? "";
  const recording = stringParameter(config, RECORDING)?.trim() || undefined;
  return {
    toleranceOf: (output) => (byOutput.has(output) ? byOutput.get(output) : general),
    maxDriftedPercent: limit("gateMaxDriftedPercent"),
    maxRequests: limit("gateMaxRequests"),
    maxBytes: limit("gateMaxBytes"),
    timeoutSecs: limit("gateTimeoutSecs"),
    accept,
    recording,
    acceptedVersions: recording === undefined || accept === "" ? [] : acceptedVersionsIn(accept, complain),
  };
}

/** A restarted server cannot know whether a value is new, so the value says what it accepts. */
function acceptedVersionsIn(accept: string, complain: Complain): number[] {
  const list = /^(v?\d{1,15}(?:[\s,]+v?\d{1,15})*)\s*(?::.*)?$/is.exec(accept)?.[1];
  if (list === undefined) {
    complain(
      ACCEPT,
      `with '${RECORDING}' it must list the versions to accept, such as "2" or "2, 3: retrained", not ${quote(accept)}`,
    );
  }
  return list?.match(/\d+/g)?.map(Number) ?? [];
}

function toleranceIn(config: ModelConfig, key: string, complain: Complain): Tolerance {
  const text = stringParameter(config, key)?.trim() ?? "any";
  const found = readTolerance(text);
  if (!found) complain(key, toleranceProblem(text));
  return found?.tolerance;
}
