import { type Clock, type Timer, US_PER_SECOND } from "../base/clock.ts";
import { Queue } from "../base/queue.ts";
import { Scope } from "../base/scope.ts";
import { invalid, quote, type StatusError } from "../base/status.ts";
import { isDecoupled } from "../config/tensor-specs.ts";
import type { Call } from "../contract/call.ts";
import { SEQUENCE_END, SEQUENCE_START, type SequenceId } from "../contract/inference.ts";
import type { Target } from "../contract/models.ts";
import { type Ensemble, linkEnsemble } from "../scheduling/ensemble/link.ts";
import { ensembleIdentity } from "./cache-identity.ts";
import { type Assembly, Borrowers, Generation, openMeter, openModelCache } from "./generation.ts";
import type { ModelId, ModelParts } from "./parts.ts";
import type { Runner } from "./runner.ts";

/** A step does not say when one of its sequences times out, so the ensemble looks. */
const SWEEP_INTERVAL_US = US_PER_SECOND / 4;

/** A step that may go to several versions of its model, all with the same inputs, outputs and labels. */
export interface StepVersions extends Target {
  readonly main: Generation;
  /** All that it may go to. */
  readonly members: readonly Generation[];
  /** Those that get requests at the moment. */
  live(): Generation[];
  /** The same for all calls that share a `Routing`. */
  choose(call: Call): Generation;
}

export type StepTarget = Generation | StepVersions;

export function mainOf(target: Target): Generation {
  return target instanceof Generation ? target : (target as StepVersions).main;
}

export class EnsembleRunner implements Runner, Disposable {
  readonly targets: readonly StepTarget[];
  readonly members: readonly Generation[];
  readonly isStateful: boolean;
  readonly ensemble: Ensemble;
  /** With those of the ensembles among its steps. */
  readonly #versionedSteps: readonly StepVersions[];
  readonly #borrowers: Borrowers;
  readonly #clock: Clock;
  readonly #calls = new Queue<Call>();
  /** Those that began here, each with its lease. */
  readonly #sequences = new Map<SequenceId, Disposable>();
  #sweep: Timer | undefined;

  constructor(ensemble: Ensemble, borrowers: Borrowers, clock: Clock) {
    this.targets = ensemble.targets as readonly StepTarget[];
    this.members = [
      ...new Set(this.targets.flatMap((each) => (each instanceof Generation ? each : each.members))),
    ];
    this.#versionedSteps = this.targets.flatMap((each) => {
      if (!(each instanceof Generation)) return each;
      return each.runner instanceof EnsembleRunner ? each.runner.#versionedSteps : [];
    });
    this.isStateful = this.members.some(({ config, runner }) =>
      runner instanceof EnsembleRunner
        ? runner.isStateful
        : config.schedulingChoice.case === "sequenceBatching",
    );
    this.ensemble = ensemble;
    this.#borrowers = borrowers;
    this.#clock = clock;
  }

  get fault(): string | undefined {
    const member = this.#live().find(({ runner }) => runner.fault);
    return member && `its step ${quote(member.name)} is not ready: ${member.runner.fault}`;
  }

  variantFor(call: Call): string {
    this.#giveRouting(call);
    return this.#versionedSteps.map((step) => `/${step.choose(call).version}`).join("");
  }

  run(call: Call): void {
    this.#giveRouting(call);
    const { sequenceId, flags } = call.request;
    if (this.isStateful && sequenceId !== undefined) {
      if (flags & SEQUENCE_END) this.#closeSequence(sequenceId);
      else if (flags & SEQUENCE_START) this.#openSequence(sequenceId);
    }
    call.node = this.#calls.push(call);
    this.ensemble.run(call);
  }

  ended(call: Call): void {
    if (call.node) this.#calls.remove(call.node);
  }

  hasOpenSequence(id: SequenceId): boolean {
    return this.#sequences.has(id) && this.ensemble.hasOpenSequence(id);
  }

  async isReady(): Promise<boolean> {
    return (await Promise.all(this.#live().map(({ runner }) => runner.isReady()))).every(Boolean);
  }

  /** The steps are only cancelled: their models may still be serving others. */
  cutShort(cause: StatusError): void {
    for (const call of [...this.#calls]) {
      call.abort(cause);
      call.fail(cause);
    }
    this[Symbol.dispose]();
  }

  [Symbol.dispose](): void {
    for (const id of this.#sequences.keys()) this.#closeSequence(id);
  }

  #live(): Generation[] {
    return this.targets.flatMap((each) => (each instanceof Generation ? each : each.live()));
  }

  /** A call from another model comes without one. */
  #giveRouting(call: Call): void {
    if (this.#versionedSteps.length > 0 && !call.context.routing)
      call.context = { ...call.context, routing: { headers: {} } };
  }

  #openSequence(id: SequenceId): void {
    if (!this.#sequences.has(id)) this.#sequences.set(id, this.#borrowers.forSequence());
    this.#sweepLater();
  }

  #closeSequence(id: SequenceId): void {
    this.#sequences.get(id)?.[Symbol.dispose]();
    this.#sequences.delete(id);
    if (this.#sequences.size > 0) return;
    this.#sweep?.cancel();
    this.#sweep = undefined;
  }

  #sweepLater(): void {
    this.#sweep ??= this.#clock.after(SWEEP_INTERVAL_US, () => {
      this.#sweep = undefined;
      for (const id of this.#sequences.keys())
        if (!this.ensemble.hasOpenSequence(id)) this.#closeSequence(id);
      if (this.#sequences.size > 0) this.#sweepLater();
    });
  }
}

/**
 * Binds an ensemble to the generations that serve its steps now, and leases them until its own teardown.
 * Throws, having taken nothing, if they do not fit.
 */
export function startEnsemble(
  id: ModelId,
  {
    config: given,
    labels: ownLabels,
    chatTemplate,
  }: Pick<Assembly<Runner>, "config" | "labels" | "chatTemplate">,
  resolve: (name: string, version: number) => StepTarget,
  parts: ModelParts,
): Generation<EnsembleRunner> {
  const ensemble = linkEnsemble(given, resolve);
  const { config } = ensemble;
  const borrowers = new Borrowers();
  const runner = new EnsembleRunner(ensemble, borrowers, parts.clock);
  if (config.responseCache?.enable && (runner.isStateful || isDecoupled(config))) {
    throw invalid(
      `ensemble ${quote(id.name)} has a decoupled or stateful step, so it cannot use the response cache. ` +
        "Remove 'response_cache'.",
    );
  }
  const owned = new Scope();
  const meter = owned.use(openMeter(id, config, parts));
  const identity = ensembleIdentity(
    id,
    config,
    runner.members.map((member) => member.identity),
  );
  const modelCache = openModelCache(config, identity, parts, owned);
  for (const member of runner.members) owned.use(member.borrowers.all.take());
  owned.use(runner);
  meter.loaded(0);
  const labels = new Map(ownLabels);
  for (const [name, { endpoint, step }] of ensemble.sources) {
    const inherited = step && mainOf(step.target).description.labels.get(endpoint.tensorName);
    if (inherited && !labels.has(name)) labels.set(name, inherited);
  }
  return new Generation(
    { id, config, labels, chatTemplate, meter, identity, modelCache, runner, borrowers, owned },
    parts,
  );
}
