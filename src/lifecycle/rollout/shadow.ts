import type { Clock } from "../../base/clock.ts";
import type { Log } from "../../base/log.ts";
import { messageOf, quote, StatusError, toStatus } from "../../base/status.ts";
import { compareAnswers } from "../../compare/compare.ts";
import { Tally } from "../../compare/tally.ts";
import type { ShadowSettings } from "../../config/rollout.ts";
import type { Call } from "../../contract/call.ts";
import { type InferRequest, SEQUENCE_START, type SequenceId } from "../../contract/inference.ts";
import { EnsembleRunner } from "../../model/ensemble.ts";
import type { Generation } from "../../model/generation.ts";
import { InstancePool } from "../../model/instances/pool.ts";
import type { ModelParts } from "../../model/parts.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { Copy, type CopyHost } from "./copy.ts";

export const SHADOW_OUTCOMES = ["same", "different", "failed", "shed", "uncompared"] as const;
export type ShadowOutcome = (typeof SHADOW_OUTCOMES)[number];

/** In words that hold no value of a request or an answer. */
export interface ShadowDifference {
  readonly what: string;
  readonly count: number;
  /** These three are of the latest. */
  readonly atMs: number;
  readonly liveVersion: number;
  readonly requestId: string | undefined;
}

const MAX_DIFFERENCES = 16;
/** A sequence that is being copied goes on while new ones are shed, up to this many times the bound. */
const SEQUENCE_ALLOWANCE = 2;

/** Gives a generation copies of live calls, and counts how its answers compare. No live call waits for it. */
export class Shadow implements CopyHost {
  readonly generation: Generation;
  readonly clock: Clock;
  readonly counts: Record<ShadowOutcome, number> = {
    same: 0,
    different: 0,
    failed: 0,
    shed: 0,
    uncompared: 0,
  };
  settings: ShadowSettings;
  readonly #pool: InstancePool;
  readonly #log: Log;
  readonly #tally = new Tally((output) => this.settings.toleranceOf(output));
  /** By their words, oldest first. */
  readonly #differences = new Map<string, ShadowDifference>();
  readonly #copies = new Set<Copy>();
  readonly #hasLimiter: boolean;
  #bytes = 0;

  constructor(generation: Generation, settings: ShadowSettings, { clock, log, limiter }: ModelParts) {
    this.generation = generation;
    this.settings = settings;
    this.clock = clock;
    this.#pool = generation.runner as InstancePool;
    this.#log = log;
    this.#hasLimiter = limiter !== undefined;
  }

  /** Why it gets no copies at all, if it does not. */
  get hindrance(): string | undefined {
    const { instanceGroup } = this.generation.config;
    return this.#hasLimiter && instanceGroup.some(({ rateLimiter }) => rateLimiter?.resources.length)
      ? "it would take rate-limiter resources that live requests wait for"
      : this.#pool.fault;
  }

  /** How its answers miss a tolerance that is set on all requests together. */
  get shortfall(): string | undefined {
    return this.#tally.shortfall;
  }

  /** Newest first. */
  differences(): ShadowDifference[] {
    return [...this.#differences.values()].reverse();
  }

  /** Runs `submit`, which gives the call to `live`. The copy goes second, and only if that has taken the call. */
  follow(call: Call, live: Generation, submit: (live: Generation) => void): void {
    const { sequenceId, flags } = call.request;
    const isStateful = this.generation.config.schedulingChoice.case === "sequenceBatching";
    const sequence = isStateful ? sequenceId : undefined;
    const continues = sequence !== undefined && !(flags & SEQUENCE_START);
    // A sequence that began on the version before it became the shadow has nothing to be compared with.
    if (live === this.generation || !(continues ? this.#canContinue(sequence) : this.#hasRoom(live))) {
      submit(live);
      this.skipped("shed", sequence);
      return;
    }
    const copy = new Copy(this, call, live.version, sequence);
    call.observer = copy;
    this.#copies.add(copy);
    try {
      submit(live);
    } catch (refusal) {
      copy.withdraw();
      throw refusal;
    }
    copy.send();
  }

  /** Cancels what runs. The generation's teardown kills what then still does. */
  close(): void {
    for (const copy of [...this.#copies]) copy.drop("shed");
    this.#pool.endShadowSequences();
  }

  take(bytes: number): boolean {
    if (this.#bytes + bytes > this.settings.maxBytes) return false;
    this.#bytes += bytes;
    return true;
  }

  release(copy: Copy, bytes: number): void {
    this.#bytes -= bytes;
    this.#copies.delete(copy);
  }

  /** The rest of a sequence would be answered from another state. */
  skipped(outcome: ShadowOutcome, sequence: SequenceId | undefined): void {
    this.counts[outcome] += 1;
    if (sequence !== undefined) this.#pool.endShadowSequences(sequence);
  }

  failed(copy: Copy, cause: StatusError | "timeout"): void {
    this.skipped("failed", copy.sequence);
    if (cause === "timeout") {
      this.#note(copy, `no answer within ${this.settings.timeoutSecs} s of the live one`);
      return;
    }
    // The model's message may quote the request.
    this.#log.verbose(`the shadow of model ${quote(this.generation.name)} failed: ${messageOf(cause)}`);
    this.#note(copy, `the request failed with ${cause.code}`);
  }

  compare(copy: Copy, live: readonly Tensor[], own: readonly Tensor[]): void {
    try {
      const difference = this.#tally.add(compareAnswers(live, own, this.settings.toleranceOf));
      const what =
        difference?.what ?? (live.length === 0 && own.length > 0 ? "only the shadow answered" : undefined);
      this.counts[what === undefined ? "same" : "different"] += 1;
      if (what !== undefined) this.#note(copy, what);
    } catch (malformed) {
      this.failed(copy, toStatus(malformed));
    }
  }

  #hasRoom(live: Generation): boolean {
    return this.#copies.size < this.settings.maxRequests && !this.hindrance && !isBehind(live);
  }

  #canContinue(sequence: SequenceId): boolean {
    return (
      this.#pool.hasShadowSequence(sequence) &&
      this.#copies.size < SEQUENCE_ALLOWANCE * this.settings.maxRequests
    );
  }

  #note({ liveVersion, requestId }: Copy, what: string): void {
    const count = (this.#differences.get(what)?.count ?? 0) + 1;
    this.#differences.delete(what);
    this.#differences.set(what, { what, count, atMs: Date.now(), liveVersion, requestId });
    for (const oldest of this.#differences.keys())
      if (this.#differences.size > MAX_DIFFERENCES) this.#differences.delete(oldest);
  }
}

/** For a call that a shadow makes. Its sequence id is likely the live version's too, whose state it would change. */
export function refuseSequence({ sequenceId }: InferRequest, { name, config, runner }: Generation): void {
  if (sequenceId === undefined) return;
  const isStateful =
    runner instanceof EnsembleRunner
      ? runner.isStateful
      : config.schedulingChoice.case === "sequenceBatching";
  if (!isStateful) return;
  throw new StatusError(
    "UNSUPPORTED",
    `a shadow may not use the sequences of model ${quote(name)}, which hold live clients' state. Give the version a share of the traffic instead.`,
  );
}

/** Whether a whole batch waits for each of its instances already. */
function isBehind({ runner, config }: Generation): boolean {
  if (!(runner instanceof InstancePool)) return false;
  const { dispatcher } = runner;
  const batch = config.schedulingChoice.case === undefined ? 1 : Math.max(config.maxBatchSize, 1);
  return dispatcher.pending() >= dispatcher.serving.length * batch;
}
