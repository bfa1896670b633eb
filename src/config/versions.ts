import type { ModelConfig } from "../generated/model_config_pb.ts";
import { rolloutVersions } from "./rollout.ts";

/**
 * The versions to serve, ascending: those of `version_policy`, which passes over a shadow, those that a split or a
 * shadow names, and those to be `kept`. One that is absent is left out.
 */
export function selectVersions(
  config: ModelConfig,
  available: readonly number[],
  kept: readonly number[] = [],
): number[] {
  const versions = [...new Set(available)].sort((a, b) => a - b);
  const { live, shadow } = rolloutVersions(config);
  const wanted = [
    ...byPolicy(
      config,
      versions.filter((each) => each !== shadow),
    ),
    ...live,
    ...kept,
  ];
  // With a shadow alone, nothing would answer.
  if (!wanted.some((each) => each !== shadow && versions.includes(each))) return [];
  return versions.filter((each) => each === shadow || wanted.includes(each));
}

function byPolicy(config: ModelConfig, versions: number[]): number[] {
  const policy = config.versionPolicy?.policyChoice;
  if (!policy) return versions.slice(-1);
  if (policy.case === "latest")
    return versions.slice(Math.max(0, versions.length - policy.value.numVersions));
  if (policy.case === "specific") {
    const wanted = new Set(policy.value.versions.map(Number));
    return versions.filter((version) => wanted.has(version));
  }
  return versions;
}
