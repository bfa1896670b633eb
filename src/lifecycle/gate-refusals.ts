/** What follows when a gate refuses an update: its metrics, and the versions that serve in its place. */
import { create } from "@bufbuild/protobuf";
import { TOLERANCE } from "../config/gate.ts";
import { rolloutOf, SHADOW, TRAFFIC } from "../config/rollout.ts";
import { selectVersions } from "../config/versions.ts";
import { type ModelConfig, ModelVersionPolicySchema } from "../generated/model_config_pb.ts";
import { FAMILIES } from "../metrics/families.ts";
import { Page, showLabels } from "../metrics/page.ts";
import { GateRefusal } from "../model/gate/trial.ts";
import { type Snapshot, versionsIn } from "../repository/store.ts";

/** The refusal that is behind the error of a load, if one is. */
export function refusalIn(error: unknown): GateRefusal | undefined {
  const cause = error instanceof Error ? error.cause : undefined;
  return cause instanceof GateRefusal ? cause : undefined;
}

/** Belongs to a model and not to a generation, since a refused one is gone before anyone scrapes. */
export class GateRefusals {
  #isGated = false;
  #count = 0;
  #isRefused = false;

  loading(config: ModelConfig): void {
    this.#isGated ||= TOLERANCE in config.parameters;
  }

  loadSucceeded(): void {
    this.#isRefused = false;
  }

  loadFailed(error: unknown): void {
    if (!refusalIn(error)) return;
    this.#count += 1;
    this.#isRefused = true;
  }

  unloaded(): void {
    this.#isGated = this.#isRefused = false;
    this.#count = 0;
  }

  addTo(page: Page, model: string, namespace: string | undefined): void {
    if (!this.#isGated) return;
    const pairs = new Map([["model", model]]);
    if (namespace !== undefined) pairs.set("namespace", namespace);
    page.add(FAMILIES.gateRefusals, showLabels(pairs), this.#count);
    page.add(FAMILIES.gateRefused, showLabels(pairs), Number(this.#isRefused));
  }
}

export function gateMetrics(
  models: Iterable<{
    readonly name: string;
    readonly namespace: string | undefined;
    readonly gate: GateRefusals;
  }>,
): string {
  const page = new Page();
  for (const { name, namespace, gate } of models) gate.addTo(page, name, namespace);
  return page.toString();
}

/** What to load in place of a refused update. */
export interface Fallback {
  readonly config: ModelConfig;
  /** Those of an override that may still serve. */
  readonly keptVersions: readonly number[];
}

/**
 * The model as it would be if the refused version and those after it had not come, or undefined if that leaves
 * none. It goes back no further than the recorded version, for which the recording still speaks.
 */
export async function withoutRefused(
  { config, folder, keptVersions: kept = [] }: Snapshot,
  error: unknown,
): Promise<Fallback | undefined> {
  const earlier = refusalIn(error)?.earlier;
  if (!earlier) return undefined;
  const { shares, shadow } = rolloutOf(config);
  const available = (await versionsIn(folder.directory)).filter(
    (version) => version < earlier.below && version !== shadow?.version,
  );
  const split = [...(shares ?? [])].filter(([version]) => available.includes(version));
  const isWhole = split.length === shares?.size;
  const dropped: readonly string[] = isWhole ? [SHADOW] : [SHADOW, TRAFFIC];
  const parameters = Object.fromEntries(
    Object.entries(config.parameters).filter(([key]) => !dropped.includes(key)),
  );
  // Of a split that has lost a version, only the largest serves: otherwise the highest would get everything.
  const largest = split.sort((a, b) => a[1] - b[1]).at(-1)?.[0];
  const versions =
    largest === undefined || isWhole ? selectVersions({ ...config, parameters }, available) : [largest];
  if (!versions.some((version) => version >= earlier.from)) return undefined;
  const policyChoice = { case: "specific" as const, value: { versions: versions.map(BigInt) } };
  return {
    config: { ...config, parameters, versionPolicy: create(ModelVersionPolicySchema, { policyChoice }) },
    keptVersions: kept.filter((version) => available.includes(version)),
  };
}
