import type { SchedulerHost } from "../../contract/scheduler.ts";
import type { ModelConfig, ModelSequenceBatching_StrategyOldest } from "../../generated/model_config_pb.ts";
import { BatchFormer } from "../batching/batch-former.ts";
import { ResponseOrder } from "../response-order.ts";
import type { SequenceCall } from "./sequence.ts";
import { type SequenceBatch, Strategy } from "./strategy.ts";

/** Batches the next calls of its sequences as the dynamic batcher would. */
export class OldestStrategy extends Strategy {
  readonly #former: BatchFormer<SequenceCall>;
  readonly #order: ResponseOrder | undefined;

  constructor(config: ModelConfig, settings: ModelSequenceBatching_StrategyOldest, host: SchedulerHost) {
    super(
      settings.maxCandidateSequences > 0 ? settings.maxCandidateSequences : Math.max(config.maxBatchSize, 1),
    );
    this.#former = new BatchFormer(config, settings, host, this.offered);
    this.#order = settings.preserveOrdering ? new ResponseOrder() : undefined;
  }

  override offer(entry: SequenceCall): void {
    super.offer(entry);
    this.#former.appended(entry);
  }

  override withdraw(entry: SequenceCall): void {
    super.withdraw(entry);
    this.#former.reset();
  }

  hasBatch(): boolean {
    return this.#former.isDue();
  }

  takeBatch(): SequenceBatch {
    const entries = this.#former.take();
    if (this.#order)
      for (const entry of entries) entry.responder = this.#order.join(entry.responder, entry.call);
    return { entries, calls: entries.map((entry) => entry.call) };
  }
}
