import { ALL_TRAFFIC, type Shares, showShares } from "../../config/rollout.ts";
import { Page, showLabels, withLabel } from "../../metrics/page.ts";
import { ROLLOUT_FAMILIES } from "../../metrics/rollout-families.ts";
import type { ModelEntry } from "../entry.ts";
import type { ShadowReport, TrafficReport } from "./documents.ts";
import type { TrafficOverrides } from "./overrides.ts";
import { SHADOW_OUTCOMES } from "./shadow.ts";

export function trafficReport(entry: ModelEntry, overrides: TrafficOverrides): TrafficReport {
  const { shares, stickyHeader } = entry.rollout.settings;
  const show = (given: Shares | undefined): string | null => (given ? showShares(given) : null);
  return {
    name: entry.name,
    configured: show(shares),
    override: show(overrides.get(entry)),
    override_survives_restart: overrides.file !== undefined,
    sticky_header: stickyHeader ?? null,
    versions: Array.from(entry.serving.keys(), (version) => ({
      version: String(version),
      percent: shareOf(entry, version) / 100,
    })),
    shadow: shadowReport(entry),
  };
}

/** Only models that have a split or a shadow have these series. */
export function rolloutMetrics(entries: readonly ModelEntry[], overrides: TrafficOverrides): string {
  const page = new Page();
  for (const entry of entries) {
    const { name, namespace, rollout } = entry;
    const { split, shadow } = rollout;
    if (!split && !shadow) continue;
    const model = showLabels(Object.entries({ model: name, ...(namespace !== undefined && { namespace }) }));
    page.add(ROLLOUT_FAMILIES.overridden, model, overrides.get(entry) ? 1 : 0);
    for (const version of entry.serving.keys())
      page.add(
        ROLLOUT_FAMILIES.share,
        withLabel(model, "version", version),
        shareOf(entry, version) / ALL_TRAFFIC,
      );
    if (!shadow) continue;
    const labels = withLabel(model, "version", shadow.generation.version);
    for (const outcome of SHADOW_OUTCOMES)
      page.add(
        ROLLOUT_FAMILIES.shadowRequests,
        withLabel(labels, "outcome", outcome),
        shadow.counts[outcome],
      );
  }
  return page.toString();
}

function shareOf({ rollout: { split, main } }: ModelEntry, version: number): number {
  if (split) return split.shares.get(version) ?? 0;
  return version === main?.version ? ALL_TRAFFIC : 0;
}

function shadowReport({ rollout: { settings, shadow, lateShadow } }: ModelEntry): ShadowReport | null {
  if (!settings.shadow) return null;
  const absence = lateShadow ? "it is still starting" : "it failed to load. The repository index says why.";
  return {
    version: String(settings.shadow.version),
    reason: shadow ? shadow.hindrance : absence,
    requests: { same: 0, different: 0, failed: 0, shed: 0, uncompared: 0, ...shadow?.counts },
    shortfall: shadow?.shortfall,
    differences: (shadow?.differences() ?? []).map(({ what, count, atMs, liveVersion, requestId }) => ({
      what,
      count,
      time: new Date(atMs).toISOString(),
      live_version: String(liveVersion),
      request_id: requestId,
    })),
  };
}
