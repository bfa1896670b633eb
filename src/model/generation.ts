import { backendNamed } from "../backends/table.ts";
import { US_PER_SECOND, within } from "../base/clock.ts";
import { Leases } from "../base/lease.ts";
import { once, type Scope } from "../base/scope.ts";
import { quote, type StatusError, unavailable } from "../base/status.ts";
import { isDecoupled, isEnsemble } from "../config/tensor-specs.ts";
import type { Call } from "../contract/call.ts";
import type { SequenceId } from "../contract/inference.ts";
import type { Target } from "../contract/models.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { ModelMeter } from "../metrics/model-meter.ts";
import type { ModelCache, ModelIdentity } from "./cache.ts";
import { CacheLookups } from "./cache-lookups.ts";
import type { ChatTemplate } from "./chat-template.ts";
import type { ModelDescription } from "./description.ts";
import type { MutedMeter } from "./gate/muted-meter.ts";
import type { Sample } from "./gate/sample.ts";
import type { Labels } from "./labels.ts";
import { countOutputsOf, TokenCounter, withCacheSalt } from "./named-calls.ts";
import { OutputCheck } from "./output-check.ts";
import type { ModelId, ModelParts } from "./parts.ts";
import { RecentFailures } from "./recent-failures.ts";
import type { Runner } from "./runner.ts";
import { Signature } from "./signature.ts";
import { TrackedRequest, type TrackingParts } from "./tracked-request.ts";

/** How long a shadow's cancelled copies may take to end, before their instances are killed. */
const COPY_GRACE_US = US_PER_SECOND / 2;

/** Whoever needs a generation to stay: requests, open sequences, and ensembles that have it as a step. */
export class Borrowers {
  readonly all = new Leases();
  readonly sequences = new Leases();
  /** A shadow's copies are not among `all`, since nothing waits for them. */
  readonly copies = new Leases();
  /** When a request last ended, or else when the generation was made. */
  lastUseUs = 0;

  forSequence(): Disposable {
    const leases = [this.all.take(), this.sequences.take()];
    return once(() => {
      for (const lease of leases) lease[Symbol.dispose]();
    });
  }
}

/** What a model has whose updates are gated. */
export interface Gating {
  readonly sample: Sample;
  readonly meter: MutedMeter;
}

export interface Assembly<R extends Runner> {
  readonly id: ModelId;
  readonly config: ModelConfig;
  readonly labels: Labels;
  readonly chatTemplate?: ChatTemplate | undefined;
  readonly loras?: readonly string[] | undefined;
  readonly meter: ModelMeter;
  readonly gating?: Gating | undefined;
  readonly identity: ModelIdentity;
  readonly modelCache: ModelCache | undefined;
  readonly runner: R;
  readonly borrowers: Borrowers;
  /** Owns all of the above, in the order in which they were set up. */
  readonly owned: Scope;
}

/** One version of a model, from one load until its teardown. A reload makes a new one. */
export class Generation<R extends Runner = Runner> implements Target, AsyncDisposable {
  readonly name: string;
  readonly version: number;
  readonly identity: ModelIdentity;
  readonly signature: Signature;
  readonly meter: ModelMeter;
  readonly runner: R;
  readonly borrowers: Borrowers;
  readonly gating: Gating | undefined;
  readonly recentFailures = new RecentFailures();
  readonly #parts: ModelParts;
  readonly #owned: Scope;
  readonly #tracking: TrackingParts;
  readonly #countOutputs: readonly string[];
  readonly #stepsCountTokens: boolean;
  #description: ModelDescription;
  #refusal: StatusError | undefined;
  #gone: Promise<void> | undefined;

  constructor(
    {
      id,
      config,
      labels,
      chatTemplate,
      loras,
      meter,
      gating,
      identity,
      modelCache,
      runner,
      borrowers,
      owned,
    }: Assembly<R>,
    parts: ModelParts,
  ) {
    this.name = id.name;
    this.version = id.version;
    this.identity = identity;
    this.signature = new Signature(config);
    this.#countOutputs = countOutputsOf(this.signature);
    this.#stepsCountTokens = ((runner as { members?: readonly Generation[] }).members ?? []).some(
      (step) => step.#countOutputs.length > 0 || step.#stepsCountTokens,
    );
    this.meter = meter;
    this.gating = gating;
    this.runner = runner;
    this.borrowers = borrowers;
    borrowers.lastUseUs = parts.clock.nowUs();
    this.#parts = parts;
    this.#owned = owned;
    const decoupled = isDecoupled(config);
    const { inputs, outputs } = this.signature;
    const { name, version } = id;
    this.#description = { name, version, config, decoupled, inputs, outputs, labels, chatTemplate, loras };
    const rules = {
      model: id.name,
      decoupled,
      strict: parts.strictOutputs,
      squeezes: backendNamed(config.backend).squeezesOutputs,
    };
    this.#tracking = {
      name,
      clock: parts.clock,
      log: parts.log,
      signature: this.signature,
      outputCheck: new OutputCheck(this.signature, rules, parts.log),
      meter,
      recentFailures: this.recentFailures,
      runner,
      modelCache,
      lookups: new CacheLookups(),
      usage: borrowers,
      sample: gating?.sample,
      decoupled,
      isEnsemble: isEnsemble(config),
    };
  }

  get description(): ModelDescription {
    return this.#description;
  }

  get config(): ModelConfig {
    return this.#description.config;
  }

  /** A reload that needs no new generation changes `instance_group`, `version_policy`, the split and the shadow. */
  set config(config: ModelConfig) {
    this.#description = { ...this.#description, config };
  }

  submit(call: Call): void {
    call.timer?.reached(this.#description);
    this.refuseIfCutShort();
    if (call.context.keyName !== undefined) this.#prepareNamed(call, call.context.keyName);
    const sent = call.request;
    call.request = this.signature.admit(sent);
    call.batchSize = this.signature.batchSizeOf(sent);
    const leases = call.context.isShadow ? this.borrowers.copies : this.borrowers.all;
    new TrackedRequest(this.#tracking, call, leases.take()).begin(sent);
  }

  refuseIfCutShort(): void {
    if (this.#refusal) throw this.#refusal;
  }

  hasOpenSequence(sequence: SequenceId): boolean {
    return this.runner.hasOpenSequence(sequence);
  }

  /** Refuses whatever comes, and ends what has been accepted. */
  cutShort(cause: StatusError): void {
    this.#refusal ??= cause;
    this.#tracking.lookups.cutShort(cause);
    this.runner.cutShort(cause);
  }

  /** Waits for the borrowers, then tears down. The owner must first have stopped handing it out. */
  [Symbol.asyncDispose](): Promise<void> {
    this.#gone ??= this.#drainAndTearDown();
    return this.#gone;
  }

  /** What it adds counts as sent, so that a gate replays the request that the model has answered. */
  #prepareNamed(call: Call, keyName: string): void {
    const { tenant, tokensCounted } = call.context;
    const { outputs } = this.signature.admit(call.request);
    call.request = withCacheSalt({ ...call.request, outputs }, this.signature, keyName);
    // A step also knows what a cancelled call has cost, so an ensemble leaves the counting to any that can.
    if (tenant && !tokensCounted && this.#countOutputs.length > 0 && !this.#stepsCountTokens)
      TokenCounter.attach(call, tenant, this.signature, this.#countOutputs);
  }

  async #drainAndTearDown(): Promise<void> {
    const { clock, log, drainTimeoutUs } = this.#parts;
    const model = `model ${quote(this.name)} version ${this.version}`;
    const drained = this.borrowers.all.drained();
    if (!(await within(clock, drainTimeoutUs, drained))) {
      const cause = unavailable(
        `${model} was unloaded or replaced, and its work did not end within ${drainTimeoutUs / US_PER_SECOND} s. ` +
          "Retry, or raise --drain-timeout-secs.",
      );
      log.warn(cause.message);
      this.cutShort(cause);
      await drained;
    }
    this.#refusal ??= unavailable(`${model} has been unloaded. Load it, then retry.`);
    const { copies } = this.borrowers;
    if (copies.count > 0 && !(await within(clock, COPY_GRACE_US, copies.drained()))) {
      this.cutShort(this.#refusal);
      await copies.drained();
    }
    await this.#owned[Symbol.asyncDispose]();
    this.#parts.tornDown?.();
  }
}

/** Opens the generation's series. They go last, so open them first. */
export function openMeter(id: ModelId, config: ModelConfig, parts: ModelParts): ModelMeter {
  const control = config.modelMetrics?.metricControl.find(
    (each) => each.metricIdentifier?.family === "nv_inference_first_response_histogram_ms",
  );
  return parts.openMeter({
    ...id,
    tags: config.metricTags,
    decoupled: isDecoupled(config),
    cached: parts.cache !== undefined && config.responseCache?.enable === true,
    firstResponseBuckets: control?.metricOptions.value?.buckets,
  });
}

/** The generation's part of the response cache, if it asks for one and the server has one. */
export function openModelCache(
  config: ModelConfig,
  identity: ModelIdentity,
  { cache, log }: ModelParts,
  owner: Scope,
): ModelCache | undefined {
  if (!config.responseCache?.enable) return undefined;
  if (cache) return owner.use(cache.openModelCache(identity));
  log.warn(
    `model ${quote(config.name)} asks for the response cache, which is off. Turn it on with --cache-config.`,
  );
  return undefined;
}
