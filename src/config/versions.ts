import type { ModelConfig } from "../generated/model_config_pb.ts";

/** The versions that `version_policy` serves, ascending. A listed version that is absent is left out. */
export function selectVersions(config: ModelConfig, available: readonly number[]): number[] {
  const versions = [...new Set(available)].sort((a, b) => a - b);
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
