import { invalid, messageOf, quote, toStatus } from "../base/status.ts";
import { ensembleSteps, stepModels } from "../config/tensor-specs.ts";
import { EnsembleRunner, startEnsemble } from "../model/ensemble.ts";
import type { Generation } from "../model/generation.ts";
import type { ModelParts } from "../model/parts.ts";
import type { Catalog } from "./catalog.ts";
import type { Blueprint, Entry, Serving } from "./entry.ts";

/** Keeps each ensemble bound to the generations that serve its steps. Nothing here waits. */
export class Ensembles {
  readonly #catalog: Catalog;
  readonly #parts: ModelParts;

  constructor(catalog: Catalog, parts: ModelParts) {
    this.#catalog = catalog;
    this.#parts = parts;
  }

  /**
   * Throws if the blueprint cannot be linked. What serves then stays; if nothing does, the blueprint is
   * kept, and the ensemble comes up when its steps do.
   */
  install(entry: Entry, blueprint: Blueprint): void {
    this.#refuseCycle(entry, blueprint);
    if (entry.serving.size === 0) entry.blueprint = blueprint;
    this.#catalog.replace(entry, this.#link(entry, blueprint));
    entry.blueprint = blueprint;
    this.relinkAll();
  }

  /** Follows every change to what serves. */
  relinkAll(): void {
    const settled = new Set<Entry>();
    const settle = (entry: Entry): void => {
      const { blueprint } = entry;
      if (!blueprint || settled.has(entry)) return;
      settled.add(entry);
      for (const member of this.membersOf(entry)) settle(member);
      this.#relink(entry, blueprint);
    };
    for (const entry of this.#catalog.all()) settle(entry);
  }

  membersOf({ blueprint, namespace }: Pick<Entry, "blueprint" | "namespace">): Entry[] {
    return (blueprint ? stepModels(blueprint.config) : []).flatMap((name) => {
      const entries = this.#catalog.named(name).filter((entry) => !entry.isDormant);
      const own = entries.filter((entry) => entry.namespace === namespace);
      return own.length > 0 ? own : entries;
    });
  }

  #relink(entry: Entry, blueprint: Blueprint): void {
    const wasServing = entry.serving.size > 0;
    try {
      this.#refuseCycle(entry, blueprint);
      this.#catalog.replace(entry, this.#link(entry, blueprint));
      if (!wasServing) entry.clearFailures();
    } catch (error) {
      if (!wasServing) return;
      entry.failure = toStatus(error);
      // A step that was unloaded on purpose takes its ensembles along. That is no fault of the server.
      entry.expected &&= stepModels(blueprint.config).every((name) =>
        this.#catalog.named(name).some((each) => each.expected),
      );
      this.#catalog.replace(entry, [], entry.failure.message);
      this.#parts.log.warn(`ensemble ${quote(entry.name)} no longer serves: ${entry.failure.message}`);
    }
  }

  /** A generation stays if its blueprint and the generations of its steps are the same. */
  #link(entry: Entry, blueprint: Blueprint): Serving[] {
    const { name, namespace } = entry;
    const resolve = (step: string, version: number): Generation => this.#step(step, version, entry);
    const steps = ensembleSteps(blueprint.config);
    const members = [...new Set(steps.map((step) => resolve(step.modelName, Number(step.modelVersion))))];
    return blueprint.versions.map((version) => {
      const current = entry.serving.get(version);
      const runner = current?.generation.runner;
      const same = runner instanceof EnsembleRunner && sameItems(runner.members, members);
      if (current?.key === blueprint.key && same) return current;
      const generation = startEnsemble({ name, version, namespace }, blueprint, resolve, this.#parts);
      return { generation, key: blueprint.key };
    });
  }

  #step(name: string, version: number, ensemble: Entry): Generation {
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

  #refuseCycle(entry: Entry, blueprint: Blueprint): void {
    const seen = new Set<Entry>();
    const visit = (from: Pick<Entry, "blueprint" | "namespace">, path: readonly string[]): void => {
      for (const member of this.membersOf(from)) {
        const longer = [...path, member.name];
        if (member === entry) throw invalid(`circular dependency between ensembles: ${longer.join(" -> ")}`);
        if (seen.has(member)) continue;
        seen.add(member);
        visit(member, longer);
      }
    };
    visit({ blueprint, namespace: entry.namespace }, [entry.name]);
  }
}

function sameItems<T>(a: readonly T[], b: readonly T[]): boolean {
  return a.length === b.length && a.every((item, index) => item === b[index]);
}
