import { quote } from "../../base/status.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import { keyPath } from "../paths.ts";
import type { Problems } from "../problems.ts";

/** A tag's label is its key after an underscore, and Prometheus reserves names that start with two. */
const TAG = /^[A-Za-z0-9]\w*$/;

export function* metricProblems(config: ModelConfig): Problems {
  for (const key of Object.keys(config.metricTags)) {
    if (TAG.test(key)) continue;
    const message = `${quote(key)} cannot be a metric's label. Use letters, digits and, after the first, '_'.`;
    yield { path: keyPath("metric_tags", key), message };
  }
  for (const [index, control] of config.modelMetrics?.metricControl.entries() ?? []) {
    const parent = `model_metrics.metric_control[${index}]`;
    if (!control.metricIdentifier?.family) {
      yield {
        path: `${parent}.metric_identifier`,
        message: "must specify 'metric_identifier' with a 'family'",
      };
    }
    const path = `${parent}.histogram_options`;
    const buckets = control.metricOptions.value?.buckets ?? [];
    if (buckets.length === 0)
      yield { path, message: "must specify 'histogram_options' with non-empty 'buckets'" };
    else if (!buckets.every((bound, place) => bound > (buckets[place - 1] ?? -Infinity))) {
      yield { path, message: "each of 'buckets' must be larger than the one before" };
    }
  }
}
