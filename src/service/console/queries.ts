import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { ModelEntry } from "../../lifecycle/entry.ts";
import { Machine } from "../../metrics/machine.ts";
import type { ModelDescription } from "../../model/description.ts";
import { EnsembleRunner, mainOf } from "../../model/ensemble.ts";
import type { Generation } from "../../model/generation.ts";
import { InstancePool } from "../../model/instances/pool.ts";
import { versionOf } from "../request.ts";
import type {
  Activity,
  InstanceActivity,
  StepActivity,
  VersionActivity,
  VersionFailure,
} from "./documents.ts";
import { LatencyWatch } from "./latency-watch.ts";
import type { ConsoleSource } from "./source.ts";

type ResidentBytes = ReadonlyMap<number, number> | undefined;

/** What the console shows beyond the protocol. It holds no model, and never causes one to load. */
export class ConsoleQueries {
  readonly #source: ConsoleSource;
  readonly #machine: Machine;

  constructor(source: ConsoleSource) {
    this.#source = source;
    this.#machine = new Machine(source.clock);
  }

  async activity(): Promise<Activity> {
    const { catalog, clock, controllable } = this.#source;
    const pids = serving(catalog.all()).flatMap(({ runner }) =>
      runner instanceof InstancePool ? runner.pids() : [],
    );
    const residentBytes = await this.#machine.residentBytes(pids);
    return {
      atMs: clock.nowUs() / 1000,
      controllable,
      memoryBytes: process.memoryUsage.rss(),
      models: serving(catalog.all()).map((generation) => this.#activityOf(generation, residentBytes)),
    };
  }

  /** In on-demand mode the protocol's own route would load the model. */
  config(name: string, version: string): ModelConfig {
    return this.#source.catalog.serving(name, versionOf(version), undefined).config;
  }

  description(name: string, version: string): ModelDescription {
    return this.#source.catalog.serving(name, versionOf(version), undefined).description;
  }

  versions(name: string): number[] {
    return serving(this.#source.catalog.named(name)).map(({ version }) => version);
  }

  /** Newest first. */
  failures(name: string): VersionFailure[] {
    return serving(this.#source.catalog.named(name))
      .flatMap(({ version, recentFailures }) =>
        recentFailures.failures().map((failure) => ({ version, ...failure })),
      )
      .sort((a, b) => b.atMs - a.atMs);
  }

  #activityOf(generation: Generation, residentBytes: ResidentBytes): VersionActivity {
    const { name, version, config, meter, runner, recentFailures } = generation;
    const { inference_stats: requests, batch_stats: batches, execution_count } = meter.statistics();
    return {
      name,
      version,
      backend: config.backend || config.platform,
      ready: runner.fault === undefined,
      successes: requests.success.count,
      failures: requests.fail.count,
      batches: execution_count,
      batchRows: batches.reduce((rows, each) => rows + each.batch_size * each.compute_infer.count, 0),
      queued: runner instanceof InstancePool ? runner.dispatcher.pending() : 0,
      restarts: meter.restarts,
      latencyUs: LatencyWatch.renew(recentFailures, this.#source.clock).latencyUs(),
      instances: runner instanceof InstancePool ? instancesOf(runner, residentBytes) : [],
      steps: runner instanceof EnsembleRunner ? this.#stepsOf(runner) : [],
    };
  }

  #stepsOf({ ensemble }: EnsembleRunner): StepActivity[] {
    return ensemble.steps.map((step) => {
      const { recentFailures, version } = mainOf(step.target);
      const { count, totalUs } = LatencyWatch.renew(recentFailures, this.#source.clock).callsFrom(step);
      return { version, calls: count, totalUs };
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
