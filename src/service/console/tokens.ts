import { US_PER_SECOND } from "../../base/clock.ts";
import type { Sample } from "../../metrics/custom-families.ts";
import { showLabels } from "../../metrics/page.ts";
import type { Registry } from "../../metrics/registry.ts";
import { TOKEN_METRICS } from "../../metrics/token-families.ts";
import type { TokenActivity } from "./documents.ts";

/** Sums what a version's workers have reported for the metrics page. */
export function tokensOf(registry: Registry, name: string, version: number): TokenActivity | null {
  // Labels are sorted, so `model_instance` stands between these two.
  const first = `${showLabels([["model", name]])},`;
  const last = `,${showLabels([["version", String(version)]])}`;
  const total = (key: keyof typeof TOKEN_METRICS, read = ({ value }: Sample) => value): number =>
    registry
      .samplesOf(TOKEN_METRICS[key].name)
      .filter(({ labels }) => labels.startsWith(first) && labels.endsWith(last))
      .reduce((sum, sample) => sum + read(sample), 0);
  if (total("kvCapacity", () => 1) === 0) return null;
  return {
    kvUsed: total("kvUsed"),
    kvCapacity: total("kvCapacity"),
    generated: total("generatedTokens"),
    firstTokens: total("firstToken", ({ histogram }) => histogram?.count ?? 0),
    firstTokensUs: total("firstToken", ({ histogram }) => histogram?.sum ?? 0) * US_PER_SECOND,
  };
}
