import type { InferRequest } from "../../contract/inference.ts";
import {
  type ModelDynamicBatching,
  type ModelQueuePolicy,
  ModelQueuePolicy_TimeoutAction,
} from "../../generated/model_config_pb.ts";

/** The rules of one priority level. */
export class QueuePolicy {
  /** 0 leaves the bound to the server. */
  readonly maxSize: number;
  /** An expired call goes behind the others of its level, instead of failing. */
  readonly delays: boolean;
  readonly #timeoutUs: number;
  readonly #allowsOverride: boolean;

  constructor(policy: ModelQueuePolicy | undefined) {
    this.maxSize = policy?.maxQueueSize ?? 0;
    this.delays = policy?.timeoutAction === ModelQueuePolicy_TimeoutAction.DELAY;
    this.#timeoutUs = Number(policy?.defaultTimeoutMicroseconds ?? 0);
    this.#allowsOverride = policy?.allowTimeoutOverride ?? false;
  }

  /** 0 is none. A request can only shorten the level's timeout, so it cannot set one where there is none. */
  timeoutUsOf(request: InferRequest): number {
    const overrides = this.#allowsOverride && request.timeoutUs > 0;
    return overrides ? Math.min(request.timeoutUs, this.#timeoutUs) : this.#timeoutUs;
  }
}

export class QueuePolicies {
  readonly #levels: number;
  readonly #defaultLevel: number;
  readonly #defaultPolicy: QueuePolicy;
  readonly #byLevel = new Map<number, QueuePolicy>();

  constructor(settings: ModelDynamicBatching) {
    this.#levels = Number(settings.priorityLevels);
    this.#defaultLevel = Number(settings.defaultPriorityLevel);
    this.#defaultPolicy = new QueuePolicy(settings.defaultQueuePolicy);
    if (this.#levels === 0) return;
    for (const [level, policy] of Object.entries(settings.priorityQueuePolicy)) {
      this.#byLevel.set(Number(level), new QueuePolicy(policy));
    }
  }

  levelOf({ priority }: InferRequest): number {
    return priority >= 1 && priority <= this.#levels ? priority : this.#defaultLevel;
  }

  at(level: number): QueuePolicy {
    return this.#byLevel.get(level) ?? this.#defaultPolicy;
  }
}
