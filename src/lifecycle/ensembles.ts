import { invalid, messageOf, quote, toStatus } from "../base/status.ts";
import { ensembleSteps, stepModels } from "../config/tensor-specs.ts";
import { EnsembleRunner, type StepTarget, startEnsemble } from "../model/ensemble.ts";
import type { Generation } from "../model/generation.ts";
import type { ModelParts } from "../model/parts.ts";
import type { Catalog } from "./catalog.ts";
import type { EnsembleDefinition, ModelEntry, ServingVersion } from "./entry.ts";
import { RolloutStep } from "./rollout/step.ts";

/** Keeps each ensemble bound to the generations that serve its steps. Nothing here waits. */
export class EnsembleLinker {
  readonly #catalog: Catalog;
  readonly #parts: ModelParts;

  constructor(catalog: Catalog, parts: ModelParts) {
    this.#catalog = catalog;
    this.#parts = parts;
  }

  /**
   * Throws if the definition cannot be linked. What serves then stays; if nothing does, the definition is
   * kept, and the ensemble comes up when its steps do.
   */
  install(entry: ModelEntry, definition: EnsembleDefinition): void {
    this.#refuseCycle(entry, definition);
    if (entry.serving.size === 0) entry.serve([], definition);
    entry.serve(this.#link(entry, definition), definition);
    this.relinkAll();
  }

  /** Follows every change to what serves. */
  relinkAll(): void {
    const settled = new Set<ModelEntry>();
    const settle = (entry: ModelEntry): void => {
      const { definition } = entry;
      if (!definition || settled.has(entry)) return;
      settled.add(entry);
      for (const member of this.membersOf(entry)) settle(member);
      this.#relink(entry, definition);
    };
    for (const entry of this.#catalog.all()) settle(entry);
  }

  membersOf({ definition, namespace }: Pick<ModelEntry, "definition" | "namespace">): ModelEntry[] {
    return (definition ? stepModels(definition.config) : []).flatMap((name) => {
      const entries = this.#catalog.named(name).filter((entry) => !entry.isDormant);
      const own = entries.filter((entry) => entry.namespace === namespace);
      return own.length > 0 ? own : entries;
    });
  }

  #relink(entry: ModelEntry, definition: EnsembleDefinition): void {
    const wasServing = entry.serving.size > 0;
    try {
      this.#refuseCycle(entry, definition);
      entry.serve(this.#link(entry, definition), definition);
      if (!wasServing) entry.clearFailures();
    } catch (error) {
      if (!wasServing) return;
      const failure = toStatus(error);
      const isRequired = (name: string): boolean => this.#catalog.named(name).some((each) => each.isRequired);
      entry.loseSteps(failure, stepModels(definition.config).every(isRequired));
      this.#parts.log.warn(`ensemble ${quote(entry.name)} no longer serves: ${failure.message}`);
    }
  }

  /** A generation stays if its definition and the generations of its steps are the same. */
  #link(entry: ModelEntry, definition: EnsembleDefinition): ServingVersion[] {
    const { name, namespace } = entry;
    const rolloutSteps = new Map<Generation, RolloutStep>();
    const resolve = (step: string, version: number): StepTarget => {
      const main = this.#step(step, version, entry);
      const rollout = version < 0 ? this.#catalog.resolve(step, namespace)?.rollout : undefined;
      if (!rollout?.split && !rollout?.shadow) return main;
      const target = rolloutSteps.get(main) ?? new RolloutStep(rollout, main);
      rolloutSteps.set(main, target);
      return target;
    };
    const steps = ensembleSteps(definition.config);
    const targets = [...new Set(steps.map((step) => resolve(step.modelName, Number(step.modelVersion))))];
    return definition.versions.map((version) => {
      const current = entry.serving.get(version);
      const runner = current?.generation.runner;
      const same = runner instanceof EnsembleRunner && sameTargets(runner.targets, targets);
      if (current?.key === definition.key && same) return current;
      const generation = startEnsemble({ name, version, namespace }, definition, resolve, this.#parts);
      return { generation, key: definition.key };
    });
  }

  #step(name: string, version: number, ensemble: ModelEntry): Generation {
    try {
      return this.#catalog.serving(name, version, ensemble.namespace);
    } catch (error) {
      const failure = this.#catalog.resolve(name, ensemble.namespace)?.failure;
      throw invalid(
        `ensemble ${quote(ensemble.name)} depends on ${quote(name)} which has no valid version. ` +
          (failure ? `It failed to load: ${failure.message}` : messageOf(error)),
      );
    }
  }

  #refuseCycle(entry: ModelEntry, definition: EnsembleDefinition): void {
    const seen = new Set<ModelEntry>();
    const visit = (from: Pick<ModelEntry, "definition" | "namespace">, path: readonly string[]): void => {
      for (const member of this.membersOf(from)) {
        const longer = [...path, member.name];
        if (member === entry) throw invalid(`circular dependency between ensembles: ${longer.join(" -> ")}`);
        if (seen.has(member)) continue;
        seen.add(member);
        visit(member, longer);
      }
    };
    visit({ definition, namespace: entry.namespace }, [entry.name]);
  }
}

function sameTargets(a: readonly StepTarget[], b: readonly StepTarget[]): boolean {
  const isSame = (one: StepTarget, other: StepTarget | undefined): boolean =>
    one instanceof RolloutStep && other instanceof RolloutStep
      ? sameTargets(one.members, other.members)
      : one === other;
  return a.length === b.length && a.every((target, index) => isSame(target, b[index]));
}
