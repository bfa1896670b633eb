import { paddingOf } from "../config/padding.ts";
import type { Scheduler, SchedulerHost } from "../contract/scheduler.ts";
import type { ModelConfig, ModelDynamicBatching } from "../generated/model_config_pb.ts";
import { BatchCounts } from "../metrics/batch-meter.ts";
import type { ModelMeter } from "../metrics/model-meter.ts";
import { DynamicBatcher } from "./batching/dynamic-batcher.ts";
import { FifoScheduler } from "./fifo.ts";
import { SequenceBatcher } from "./sequence/sequence-batcher.ts";
import { ImplicitState } from "./sequence/state.ts";

/** The scheduler that a validated configuration asks for. An ensemble has none. */
export async function createScheduler(
  config: ModelConfig,
  host: SchedulerHost,
  modelDirectory: string,
  meter: Pick<ModelMeter, "forBatcher"> = { forBatcher: () => new BatchCounts() },
): Promise<Scheduler> {
  const choice = config.schedulingChoice;
  const padding = paddingOf(config);
  if (choice.case === "sequenceBatching") {
    const state = await ImplicitState.load(config, choice.value, modelDirectory);
    return new SequenceBatcher(config, choice.value, state, host);
  }
  if (choice.case === "dynamicBatching" && (config.maxBatchSize > 1 || hasPolicy(choice.value))) {
    return new DynamicBatcher(config, choice.value, host, meter.forBatcher(padding !== undefined), padding);
  }
  return new FifoScheduler(host);
}

/** Whether the settings matter even when every batch is a single call. */
function hasPolicy(settings: ModelDynamicBatching): boolean {
  const queue = settings.defaultQueuePolicy;
  return (
    settings.preserveOrdering ||
    settings.priorityLevels > 0n ||
    (queue !== undefined && (queue.maxQueueSize > 0 || queue.defaultTimeoutMicroseconds > 0n))
  );
}
