import type { SchedulerHost } from "../../contract/scheduler.ts";
import type { ModelConfig, ModelSequenceBatching_StrategyOldest } from "../../generated/model_config_pb.ts";
import { BatchFormer } from "../batching/batch-former.ts";
import { ResponseOrder } from "../batching/response-order.ts";
import { Lane, type LaneBatch } from "./lane.ts";
import type { Turn } from "./sequence.ts";

/** Batches the next turns of its sequences as the dynamic batcher would. */
export class OldestLane extends Lane {
  readonly #former: BatchFormer<Turn>;
  readonly #order: ResponseOrder | undefined;

  constructor(config: ModelConfig, settings: ModelSequenceBatching_StrategyOldest, host: SchedulerHost) {
    super(
      settings.maxCandidateSequences > 0 ? settings.maxCandidateSequences : Math.max(config.maxBatchSize, 1),
    );
    this.#former = new BatchFormer(config, settings, host, this.offered);
    this.#order = settings.preserveOrdering ? new ResponseOrder() : undefined;
  }

  override offer(turn: Turn): void {
    super.offer(turn);
    this.#former.appended(turn);
  }

  override withdraw(turn: Turn): void {
    super.withdraw(turn);
    this.#former.reset();
  }

  hasBatch(): boolean {
    return this.#former.isDue();
  }

  takeBatch(): LaneBatch {
    const turns = this.#former.take();
    if (this.#order) for (const turn of turns) turn.responder = this.#order.join(turn.responder, turn.call);
    return { turns, calls: turns.map((turn) => turn.call) };
  }
}
