import { invalid, messageOf, quote } from "../base/status.ts";
import {
  ROUNDING,
  readTolerance,
  type Tolerance,
  type ToleranceOf,
  toleranceProblem,
} from "../compare/tolerance.ts";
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
import { isEnsemble } from "./tensor-specs.ts";

export const TRAFFIC = OWN_PARAMETERS.traffic;
export const SHADOW = OWN_PARAMETERS.shadow;
const STICKY_HEADER = OWN_PARAMETERS.trafficStickyHeader;
const TOLERANCE = OWN_PARAMETERS.shadowTolerance;
const FOR_OUTPUT = prefixOf(OWN_PARAMETERS.shadowOutputTolerance);

const LIMITS = {
  shadowMaxRequests: [32, 1, 10_000],
  shadowMaxBytes: [16 * 2 ** 20, 1024, 2 ** 30],
  shadowTimeoutSecs: [60, 1, 86_400],
  shadowLoadTimeoutSecs: [300, 1, 86_400],
} satisfies Record<string, Limit>;

/** Shares are whole hundredths of a percent, so that they add up exactly. */
export const ALL_TRAFFIC = 10_000;

/** By version, ascending. They add up to `ALL_TRAFFIC`. */
export type Shares = ReadonlyMap<number, number>;

export interface ShadowSettings {
  readonly version: number;
  readonly toleranceOf: ToleranceOf;
  readonly maxRequests: number;
  readonly maxBytes: number;
  readonly timeoutSecs: number;
  readonly loadTimeoutSecs: number;
}

/** What the `despina.traffic*` and `despina.shadow*` parameters say. */
export interface RolloutSettings {
  readonly shares: Shares | undefined;
  /** In lower case. */
  readonly stickyHeader: string | undefined;
  readonly shadow: ShadowSettings | undefined;
}

export const NO_ROLLOUT: RolloutSettings = { shares: undefined, stickyHeader: undefined, shadow: undefined };

/** Throws an InvalidConfigError. */
export function rolloutOf(config: ModelConfig): RolloutSettings {
  const problems: Problem[] = [];
  const settings = read(config, complainTo(problems));
  refuseAny(config.name, problems);
  return settings;
}

export function rolloutProblems(config: ModelConfig): Problem[] {
  const problems: Problem[] = [];
  read(config, complainTo(problems));
  return problems;
}

/** The versions that the parameters name, as far as they can be read. */
export function rolloutVersions(config: ModelConfig): { live: number[]; shadow: number | undefined } {
  const { shares, shadow } = read(config, () => {});
  return { live: [...(shares?.keys() ?? [])], shadow: shadow?.version };
}

/** `available` are the model's version folders. */
export function rolloutFolderProblems(config: ModelConfig, available: readonly number[]): Problem[] {
  const problems: Problem[] = [];
  const complain = complainTo(problems);
  const { live, shadow } = rolloutVersions(config);
  const folders = available.toSorted((a, b) => a - b).join(", ");
  for (const version of shadow === undefined ? live : [...live, shadow]) {
    if (available.includes(version)) continue;
    complain(
      version === shadow ? SHADOW : TRAFFIC,
      `version ${version} has no folder. Add the folder, or choose among those that exist: ${folders}.`,
    );
  }
  if (available.length === 1 && available[0] === shadow)
    complain(
      SHADOW,
      `version ${shadow} is the only one, so none would answer. Add the version to compare it with.`,
    );
  return problems;
}

/** They say where requests go, and nothing of how a version answers. */
export function isRolloutParameter(key: string): boolean {
  return [TRAFFIC, SHADOW].some((name) => key === name || key.startsWith(`${name}.`));
}

/** For `givenConfigToJson`: leaves out all that may change while a generation runs. */
export function withoutLiveSettings({ parameters }: ModelConfig): Partial<ModelConfig> {
  const kept = Object.entries(parameters).filter(([key]) => !isRolloutParameter(key));
  return { instanceGroup: [], versionPolicy: undefined, parameters: Object.fromEntries(kept) };
}

/** Reads "1:90,2:10". The message of its error goes on from the name of what is read. */
export function parseShares(text: string): Shares {
  const shares = new Map<number, number>();
  const terms = text
    .replace(/\s*([:=])\s*/g, "$1")
    .replace(/\s+%/g, "%")
    .split(/[\s,;]+/)
    .filter(Boolean);
  const example = 'versions with their percentages, such as "1:90,2:10"';
  if (terms.length === 0) throw invalid(`must list ${example}`);
  for (const term of terms) {
    const [, version, percent] = /^v?(\d{1,15})[:=](\d{1,3}(?:\.\d{1,2})?|\.\d{1,2})%?$/i.exec(term) ?? [];
    if (percent === undefined)
      throw invalid(`must list ${example}, with at most two decimals, not ${quote(text)}`);
    if (shares.has(Number(version)))
      throw invalid(`names version ${version} twice. Give each version one share.`);
    shares.set(Number(version), Math.round(Number(percent) * 100));
  }
  const total = [...shares.values()].reduce((sum, share) => sum + share);
  if (total !== ALL_TRAFFIC)
    throw invalid(`has percentages that add up to ${total / 100}. Make them add up to 100.`);
  return new Map([...shares].sort(([a], [b]) => a - b));
}

export function showShares(shares: Shares): string {
  return Array.from(shares, ([version, share]) => `${version}:${share / 100}`).join(",");
}

function read(config: ModelConfig, complain: Complain): RolloutSettings {
  const [first] = Object.keys(config.parameters).filter(isRolloutParameter);
  if (first === undefined) return NO_ROLLOUT;
  if (isEnsemble(config)) {
    complain(first, "an ensemble's versions all have the same steps. Set this on the model of a step.");
    return NO_ROLLOUT;
  }
  const shares = parsed(config, TRAFFIC, parseShares, complain);
  const shadow = readShadow(config, complain);
  if (shadow && shares?.get(shadow.version)) {
    complain(
      SHADOW,
      `version ${shadow.version} also has a share in '${TRAFFIC}'. Remove it from one of the two.`,
    );
  }
  return { shares, shadow, stickyHeader: parsed(config, STICKY_HEADER, parseHeader, complain) };
}

function readShadow(config: ModelConfig, complain: Complain): ShadowSettings | undefined {
  const version = parsed(config, SHADOW, parseVersion, complain);
  const general = parsed(config, TOLERANCE, toleranceIn, complain) ?? { tolerance: { distance: ROUNDING } };
  const byOutput = parametersByOutput(
    config,
    FOR_OUTPUT,
    (key) => parsed(config, key, toleranceIn, complain),
    complain,
  );
  const limit = (name: keyof typeof LIMITS): number =>
    limitParameter(config, OWN_PARAMETERS[name], LIMITS[name], complain);
  const settings = {
    toleranceOf: (output: string) => (byOutput.get(output) ?? general).tolerance,
    maxRequests: limit("shadowMaxRequests"),
    maxBytes: limit("shadowMaxBytes"),
    timeoutSecs: limit("shadowTimeoutSecs"),
    loadTimeoutSecs: limit("shadowLoadTimeoutSecs"),
  };
  return version === undefined ? undefined : { version, ...settings };
}

/** An empty value, as a template leaves it, is none. */
function parsed<T>(
  config: ModelConfig,
  key: string,
  parse: (text: string) => T,
  complain: Complain,
): T | undefined {
  const text = stringParameter(config, key)?.trim();
  try {
    return text ? parse(text) : undefined;
  } catch (error) {
    complain(key, messageOf(error));
    return undefined;
  }
}

function parseVersion(text: string): number {
  if (/^v?\d{1,15}$/i.test(text)) return Number(text.replace(/^v/i, ""));
  throw invalid(`must be one version, such as "3", not ${quote(text)}`);
}

function parseHeader(text: string): string {
  if (/^[\w.-]+$/.test(text)) return text.toLowerCase();
  throw invalid(`must be the name of one header, such as "x-user-id", not ${quote(text)}`);
}

function toleranceIn(text: string): { readonly tolerance: Tolerance } {
  const found = readTolerance(text);
  if (found) return found;
  throw invalid(toleranceProblem(text));
}
