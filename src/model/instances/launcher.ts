import { US_PER_SECOND } from "../../base/clock.ts";
import { quote } from "../../base/status.ts";
import { type InstancePlan, instancePlans } from "../../config/instances.ts";
import { executeTimeoutSecs } from "../../config/own-parameters.ts";
import { isDecoupled } from "../../config/tensor-specs.ts";
import type { PreparedModel } from "../../contract/backend.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import type { LimiterEntry } from "../../limiter/entry.ts";
import { withinLoadLimit } from "../load-limit.ts";
import type { ModelParts } from "../parts.ts";
import { type InstanceParts, RunningInstance } from "./running-instance.ts";
import { warmupSamples } from "./warmup.ts";

/** Where instances read their model from. */
export interface ModelFiles {
  readonly directory: string;
  filesChanged(): Promise<boolean>;
}

/** Starts instances of one prepared model: the first ones, their replacements, and those of a resize. */
export class Launcher {
  readonly files: ModelFiles;
  readonly #prepared: PreparedModel;
  readonly #parts: ModelParts;

  constructor(prepared: PreparedModel, files: ModelFiles, parts: ModelParts) {
    this.#prepared = prepared;
    this.files = files;
    this.#parts = parts;
  }

  async start(
    config: ModelConfig,
    plan: InstancePlan,
    limiterEntry: LimiterEntry | undefined,
    abort: AbortSignal,
  ): Promise<RunningInstance> {
    const { clock, log } = this.#parts;
    const { name, kind, deviceId } = plan;
    const spec = { name, kind, deviceId, siblings: instancePlans(config).length };
    const label = `instance ${quote(name)} of model ${quote(config.name)}`;
    const parts: InstanceParts = {
      clock,
      log,
      label,
      limiterEntry,
      executeTimeoutUs: executeTimeoutSecs(config) * US_PER_SECOND,
      decoupled: isDecoupled(config),
      withinLoadLimit: (stop, job) => withinLoadLimit(label, this.#parts, stop, job),
    };
    // Made anew each time, so that a model does not keep its samples in memory.
    const samples = plan.passive ? [] : await warmupSamples(config, this.files.directory);
    return RunningInstance.start(
      (host) => this.#prepared.start(config, spec, host, abort),
      samples,
      parts,
      abort,
    );
  }
}
