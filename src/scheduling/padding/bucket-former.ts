import type { Padding } from "../../config/padding.ts";
import type { SchedulerHost } from "../../contract/scheduler.ts";
import type { ModelConfig, ModelDynamicBatching } from "../../generated/model_config_pb.ts";
import type { CloseReason } from "../../metrics/batch-meter.ts";
import { BatchFormer, type Candidate } from "../batching/batch-former.ts";
import { type BatchRule, batchRuleOf } from "../batching/batch-rule.ts";
import { PaddedShapes } from "./padded-shapes.ts";

/** How far into the queue a batch looks for company, so that drafting one takes bounded time. */
const BATCHES_IN_VIEW = 8;

export interface RankedCandidate extends Candidate {
  readonly level: number;
  /** Its timeout has put it behind the rest of its level. */
  readonly delayed: boolean;
}

/**
 * Drafts a batch from the call at the front of the queue and those nearest to it in length. The front
 * always goes, so no call waits for more batches than there are calls before it.
 */
export class BucketFormer<T extends RankedCandidate> extends BatchFormer<T> {
  readonly #padding: Padding;
  readonly #mayShare: BatchRule;
  readonly #keepsOrder: boolean;
  readonly #waits: boolean;
  /** The call that ends the draft, and why it cannot join. */
  #misfit: { readonly item: T; readonly reason: CloseReason } | undefined;

  constructor(
    config: ModelConfig,
    settings: ModelDynamicBatching,
    host: SchedulerHost,
    queue: Iterable<T>,
    padding: Padding,
  ) {
    super(config, settings, host, queue);
    this.#padding = padding;
    this.#mayShare = batchRuleOf(config, padding.fills.keys());
    this.#keepsOrder = settings.preserveOrdering;
    this.#waits = settings.maxQueueDelayMicroseconds > 0n;
  }

  /** The newcomer may fit better than those in the draft. */
  override appended(): void {
    this.reset();
  }

  override reset(): void {
    super.reset();
    this.#misfit = undefined;
  }

  protected override obstacle(_: T, next: T): CloseReason | undefined {
    return next === this.#misfit?.item ? this.#misfit.reason : undefined;
  }

  protected override *candidates(): Generator<T, void, undefined> {
    const view = this.#view();
    const [first] = view;
    if (!first) return;
    let target = PaddedShapes.EMPTY;
    let misfit: { item: T; reason: CloseReason } | undefined;
    for (const item of this.#keepsOrder ? view : this.#nearestFirst(view, first)) {
      // Only an equal may overtake a call.
      if (misfit && (this.#keepsOrder || byRank(misfit.item, item) !== 0)) break;
      const reason = this.#mayShare(first.call.request, item.call.request) ? undefined : "shape";
      const grown = reason ? target : target.with(item.call.request, this.#padding);
      if (reason || !grown.isWithin(this.#padding)) {
        misfit ??= { item, reason: reason ?? "padding" };
        continue;
      }
      target = grown;
      yield item;
    }
    const rows = view.reduce((total, { call }) => total + call.batchSize, 0);
    // While little else waits, the delay may yet bring company of the right length.
    if (!misfit || (this.#waits && !this.#keepsOrder && rows < this.maxRows)) return;
    this.#misfit = misfit;
    yield misfit.item;
  }

  #view(): T[] {
    const view: T[] = [];
    for (const item of super.candidates()) if (view.push(item) >= BATCHES_IN_VIEW * this.maxRows) break;
    return view;
  }

  /** The sort is stable, so the front stays first and equals keep their order. */
  #nearestFirst(view: readonly T[], first: T): T[] {
    const sizeOf = ({ call }: T): number =>
      PaddedShapes.EMPTY.with(call.request, this.#padding).elements / call.batchSize;
    const wanted = sizeOf(first);
    return view
      .map((item) => ({ item, gap: Math.abs(sizeOf(item) - wanted) }))
      .sort((a, b) => byRank(a.item, b.item) || a.gap - b.gap)
      .map(({ item }) => item);
  }
}

function byRank(a: RankedCandidate, b: RankedCandidate): number {
  return a.level - b.level || Number(a.delayed) - Number(b.delayed);
}
