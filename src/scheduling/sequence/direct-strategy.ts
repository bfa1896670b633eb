import { Call } from "../../contract/call.ts";
import { BLANK_REQUEST, discard, type InferRequest, type Responder } from "../../contract/inference.ts";
import type { SchedulerHost } from "../../contract/scheduler.ts";
import type { ModelConfig, ModelSequenceBatching_StrategyDirect } from "../../generated/model_config_pb.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { Alarm } from "../alarm.ts";
import { type BatchRule, batchRuleOf } from "../batching/batch-rule.ts";
import type { Sequence, SequenceCall } from "./sequence.ts";
import { type SequenceBatch, Strategy } from "./strategy.ts";
import { zeros } from "./zeros.ts";

const NOBODY: Responder = { respond: discard };

/** Keeps each sequence in one row of the batch, and pads the rows before it that have nothing to run. */
export class DirectStrategy extends Strategy {
  readonly #rows: (Sequence | undefined)[] = [];
  readonly #mayShare: BatchRule;
  readonly #notReady: readonly Tensor[];
  readonly #minUtilization: number;
  readonly #maxDelayUs: number;
  readonly #alarm: Alarm;

  constructor(
    config: ModelConfig,
    settings: ModelSequenceBatching_StrategyDirect | undefined,
    notReady: readonly Tensor[],
    host: SchedulerHost,
  ) {
    super(Math.max(config.maxBatchSize, 1));
    this.#mayShare = batchRuleOf(config);
    this.#notReady = notReady;
    // The setting is a 32-bit float, in which 0.3 is more than three tenths.
    this.#minUtilization = Math.fround(settings?.minimumSlotUtilization ?? 0);
    this.#maxDelayUs = Number(settings?.maxQueueDelayMicroseconds ?? 0);
    this.#alarm = new Alarm(host.clock, () => host.wake());
  }

  override add(sequence: Sequence): void {
    super.add(sequence);
    const free = this.#rows.indexOf(undefined);
    this.#rows[free < 0 ? this.#rows.length : free] = sequence;
  }

  override remove(sequence: Sequence): void {
    super.remove(sequence);
    this.#rows[this.#rows.indexOf(sequence)] = undefined;
  }

  override withdraw(entry: SequenceCall): void {
    super.withdraw(entry);
    this.#alarm.clear();
  }

  hasBatch(): boolean {
    const oldest = this.offered.first?.item;
    if (!oldest) return false;
    if (Math.fround(this.offered.size / this.capacity) >= this.#minUtilization) return true;
    return this.#alarm.reached(oldest.sinceUs + this.#maxDelayUs);
  }

  /** The oldest call sets the shapes, so that no row can be passed over for ever. */
  takeBatch(): SequenceBatch {
    const oldest = this.offered.first?.item as SequenceCall;
    const entries: SequenceCall[] = [];
    const calls: Call[] = [];
    let padding: InferRequest | undefined;
    for (let row = 0; row < this.#rows.length; row++) {
      const entry = this.#rows[row]?.waiting.first?.item;
      if (!entry?.offer || !this.#mayShare(oldest.call.request, entry.call.request)) continue;
      while (calls.length < row) {
        padding ??= this.#paddingLike(oldest.call.request);
        calls.push(Object.assign(new Call(padding, NOBODY), { batchSize: 0, queuedUs: oldest.sinceUs }));
      }
      entries.push(entry);
      calls.push(entry.call);
    }
    return { entries, calls };
  }

  #paddingLike({ inputs, outputs }: InferRequest): InferRequest {
    const blank = (input: Tensor): Tensor =>
      this.#notReady.find(({ name }) => name === input.name) ??
      zeros(input.name, input.datatype, input.shape);
    return { ...BLANK_REQUEST, inputs: inputs.map(blank), outputs };
  }
}
