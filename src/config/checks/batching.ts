import {
  type ModelDynamicBatching,
  type ModelQueuePolicy,
  ModelQueuePolicy_TimeoutAction,
} from "../../generated/model_config_pb.ts";
import { keyPath } from "../paths.ts";
import type { Problems } from "../problems.ts";

export function* preferredSizeProblems(
  sizes: readonly number[],
  maxBatchSize: number,
  parent: string,
): Problems {
  for (const [index, size] of sizes.entries()) {
    const path = `${parent}.preferred_batch_size[${index}]`;
    if (size <= 0) yield { path, message: `a preferred size must be positive, not ${size}` };
    else if (size > maxBatchSize) {
      yield {
        path,
        message: `a preferred size must be <= max batch size, which is ${maxBatchSize}, not ${size}`,
      };
    }
  }
}

export function* dynamicBatchingProblems(batching: ModelDynamicBatching, maxBatchSize: number): Problems {
  yield* preferredSizeProblems(batching.preferredBatchSize, maxBatchSize, "dynamic_batching");
  const levels = batching.priorityLevels;
  function* levelProblems(level: bigint, path: string): Problems {
    if (levels === 0n || (level >= 1n && level <= levels)) return;
    yield { path, message: `the priority level must be in range [1, ${levels}], not ${level}` };
  }
  function* delayProblems(policy: ModelQueuePolicy | undefined, path: string): Problems {
    if (!batching.preserveOrdering || policy?.timeoutAction !== ModelQueuePolicy_TimeoutAction.DELAY) return;
    if (policy.defaultTimeoutMicroseconds === 0n) return;
    const message = "DELAY reorders requests, so it cannot go with 'preserve_ordering'";
    yield { path: `${path}.timeout_action`, message };
  }

  yield* levelProblems(batching.defaultPriorityLevel, "dynamic_batching.default_priority_level");
  yield* delayProblems(batching.defaultQueuePolicy, "dynamic_batching.default_queue_policy");
  for (const [level, policy] of Object.entries(batching.priorityQueuePolicy)) {
    const path = keyPath("dynamic_batching.priority_queue_policy", level);
    yield* levelProblems(BigInt(level), path);
    yield* delayProblems(policy, path);
  }
  if (batching.preserveOrdering && levels > 1n) {
    const message = "priorities reorder requests, so 'preserve_ordering' allows only one priority level";
    yield { path: "dynamic_batching.priority_levels", message };
  }
}
