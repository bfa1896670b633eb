import { allowedOf, type KeyUse } from "../../access/key-use.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { Catalog } from "../../lifecycle/catalog.ts";
import type { ModelEntry } from "../../lifecycle/entry.ts";
import { Machine } from "../../metrics/machine.ts";
import type { ModelDescription } from "../../model/description.ts";
import { EnsembleRunner, mainOf } from "../../model/ensemble.ts";
import type { Generation } from "../../model/generation.ts";
import { InstancePool } from "../../model/instances/pool.ts";
import { versionOf } from "../request.ts";
import type {
  Activity,
  Dependents,
  Index,
  InstanceActivity,
  StepActivity,
  VersionActivity,
  VersionFailure,
} from "./documents.ts";
import { GenerationIds, namespaceId } from "./ids.ts";
import { LatencyWatch } from "./latency-watch.ts";
import { indexedModels } from "./model-index.ts";
import type { ConsoleSource } from "./source.ts";
import { tokensOf } from "./tokens.ts";

type ResidentBytes = ReadonlyMap<number, number> | undefined;

/** What the console shows beyond the protocol. It holds no model, and never causes one to load. */
export class ConsoleQueries {
  readonly #source: ConsoleSource;
  readonly #catalog: Catalog;
  readonly #machine: Machine;
  readonly #ids = new GenerationIds();

  constructor(source: ConsoleSource) {
    this.#source = source;
    this.#catalog = source.lifecycle.catalog;
    this.#machine = new Machine(source.clock);
  }

  async activity(key: KeyUse | undefined): Promise<Activity> {
    const { lifecycle, clock, controllable } = this.#source;
    const pids = serving(this.#catalog.all()).flatMap(({ runner }) =>
      runner instanceof InstancePool ? runner.pids() : [],
    );
    const residentBytes = await this.#machine.residentBytes(pids);
    return {
      atMs: clock.nowUs() / 1000,
      phase: this.#source.phase(),
      controllable,
      loadsOnDemand: lifecycle.onDemand !== undefined,
      hasList: key?.hasList ?? false,
      memoryBytes: process.memoryUsage.rss(),
      models: allowedOf(key, this.#catalog.all()).flatMap((entry) =>
        serving([entry]).map((generation) => this.#activityOf(entry, generation, residentBytes)),
      ),
    };
  }

  async index(key: KeyUse | undefined): Promise<Index> {
    const { lifecycle, clock } = this.#source;
    const models = indexedModels(this.#catalog, await lifecycle.folders(), this.#ids);
    return { atMs: clock.nowUs() / 1000, models: allowedOf(key, models) };
  }

  /** In on-demand mode the protocol's own route would load the model. */
  config(name: string, version: string, namespace: string | undefined): ModelConfig {
    const entry = this.#catalog.named(name).find((each) => namespaceId(each.namespace) === namespace);
    return this.#catalog.serving(name, versionOf(version), entry?.namespace).config;
  }

  description(name: string, version: string): ModelDescription {
    return this.#catalog.serving(name, versionOf(version), undefined).description;
  }

  versions(name: string): number[] {
    return serving(this.#catalog.named(name)).map(({ version }) => version);
  }

  /** Of every namespace, since an unload takes the name from them all. */
  dependents(name: string, key: KeyUse | undefined): Dependents {
    const needs = ({ runner }: Generation): boolean =>
      runner instanceof EnsembleRunner && runner.members.some((each) => each.name === name || needs(each));
    const stopped = serving(this.#catalog.all()).filter((each) => each.name !== name && needs(each));
    const all = [...new Set(stopped.map((each) => each.name))];
    const names = all.filter((each) => key?.allows(each) ?? true);
    return { names, hidden: all.length - names.length };
  }

  /** Newest first. */
  failures(name: string): VersionFailure[] {
    const failuresOf = (entry: ModelEntry): VersionFailure[] =>
      serving([entry]).flatMap(({ version, recentFailures }) =>
        recentFailures
          .failures()
          .map((each) => ({ namespace: namespaceId(entry.namespace), version, ...each })),
      );
    return this.#catalog
      .named(name)
      .flatMap(failuresOf)
      .sort((a, b) => b.atMs - a.atMs);
  }

  #activityOf(entry: ModelEntry, generation: Generation, residentBytes: ResidentBytes): VersionActivity {
    const { clock, registry } = this.#source;
    const { name, version, config, meter, runner, recentFailures } = generation;
    const { inference_stats: requests, batch_stats: batches, execution_count } = meter.statistics();
    const sharesName = this.#catalog.named(name).some((other) => other !== entry && !other.isDormant);
    return {
      name,
      namespace: namespaceId(entry.namespace),
      version,
      generation: this.#ids.of(generation),
      backend: config.backend || config.platform,
      ready: runner.fault === undefined,
      isMain: entry.rollout.main === generation,
      sharesName,
      successes: requests.success.count,
      failures: requests.fail.count - meter.cancellations,
      listedFailures: recentFailures.failures().reduce((total, { count }) => total + count, 0),
      cancellations: meter.cancellations,
      batches: execution_count,
      batchRows: batches.reduce((rows, each) => rows + each.batch_size * each.compute_infer.count, 0),
      queued: runner instanceof InstancePool ? runner.dispatcher.pending() : 0,
      restarts: meter.restarts,
      latencyUs: LatencyWatch.renew(recentFailures, clock).latencyUs(),
      instances: runner instanceof InstancePool ? instancesOf(runner, residentBytes) : [],
      steps: runner instanceof EnsembleRunner ? this.#stepsOf(runner) : [],
      // These series have no namespace, so they would be those of both models.
      tokens: sharesName ? null : tokensOf(registry, name, version),
    };
  }

  #stepsOf({ ensemble }: EnsembleRunner): StepActivity[] {
    return ensemble.steps.map(({ target, tally }) => {
      const main = mainOf(target);
      const entry = this.#catalog.named(main.name).find((each) => each.generations().includes(main));
      return {
        name: main.name,
        namespace: namespaceId(entry?.namespace),
        version: main === target ? main.version : null,
        calls: tally.count,
        totalUs: tally.totalUs,
      };
    });
  }
}

function serving(entries: readonly ModelEntry[]): Generation[] {
  return entries.flatMap((entry) => Array.from(entry.serving.values(), ({ generation }) => generation));
}

function instancesOf(pool: InstancePool, residentBytes: ResidentBytes): InstanceActivity[] {
  return pool.instances().map(({ plan, pid, memoryShare }) => {
    const bytes = pid === undefined ? undefined : residentBytes?.get(pid);
    return {
      name: plan.name,
      device: plan.kind === "GPU" ? `GPU ${plan.deviceId}` : plan.kind,
      pid: pid ?? null,
      memoryBytes: bytes === undefined ? null : Math.round(bytes * memoryShare),
    };
  });
}
