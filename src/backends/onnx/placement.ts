import type { InstanceSpec } from "../../contract/backend.ts";
import type { Models } from "../../contract/models.ts";
import type { InstanceLink } from "../../worker/link.ts";
import type { WorkerParts } from "../../worker/worker.ts";
import { GraphWorker } from "./graph-worker.ts";
import type { InstancePlan } from "./plan.ts";

/** Larger weights dwarf the cost of a process, which gives all of its memory back when it ends. */
const SMALL_BYTES = 16 * 2 ** 20;
const SHARED_THREADS = 32;
/** So that the slow runs of one model leave most of a shared worker's threads to the others. */
const MAX_SHARING_INSTANCES = 8;
/** Room for a resize. */
const LEAST_THREADS = 16;

export interface WantedInstance extends Pick<InstancePlan, "session" | "batch" | "hasFixedCost"> {
  readonly spec: InstanceSpec;
  readonly mayShare: boolean;
}

/** Decides in which worker each instance of one generation runs. */
export class ModelPlacement {
  readonly #id = crypto.randomUUID();
  readonly #label: string;
  readonly #models: Models;
  readonly #weightBytes: number;
  readonly #shared: Set<GraphWorker>;
  readonly #parts: WorkerParts;
  /** By device. */
  readonly #own = new Map<string, Set<GraphWorker>>();
  /** It was at work when a shared worker died, or would not stop, and shares none again. */
  #isSuspect = false;
  #sessions = 0;

  /** `shared` holds the workers that take any small model. */
  constructor(
    label: string,
    models: Models,
    weightBytes: number,
    shared: Set<GraphWorker>,
    parts: WorkerParts,
  ) {
    this.#label = label;
    this.#models = models;
    this.#weightBytes = weightBytes;
    this.#shared = shared;
    this.#parts = parts;
  }

  async open(wanted: WantedInstance, abort: AbortSignal): Promise<InstanceLink> {
    const { spec, session, batch, hasFixedCost } = wanted;
    const device = `${spec.kind} ${spec.deviceId}`;
    const sessionKey = `${this.#id} ${session.servesSiblings ? device : ++this.#sessions}`;
    const { isIsolated } = session;
    for (;;) {
      abort.throwIfAborted();
      const isShared = !isIsolated && this.#shares(wanted);
      const workers = isShared ? this.#shared : isIsolated ? new Set<GraphWorker>() : this.#ownOn(device);
      const free = [...workers].filter((worker) => worker.room > 0);
      const worker =
        free.find((each) => each.hasSession(sessionKey)) ??
        free.find((each) => !isShared || each.room >= spec.siblings) ??
        this.#startWorker(workers, isShared, isIsolated ? 1 : Math.max(spec.siblings, LEAST_THREADS));
      const link = await worker.open(
        {
          plan: {
            name: spec.name,
            sessionKey,
            session,
            batch,
            hasFixedCost: hasFixedCost && !isIsolated,
            isShared,
          },
          label: this.#label,
          weightBytes: this.#weightBytes,
          suspect: () => {
            this.#isSuspect = true;
          },
          reopen: (stop) => this.open(wanted, stop),
        },
        abort,
      );
      if (link) return link;
    }
  }

  #shares({ spec, mayShare }: WantedInstance): boolean {
    const isSmall = this.#weightBytes <= SMALL_BYTES && spec.siblings <= MAX_SHARING_INSTANCES;
    return mayShare && isSmall && spec.kind !== "GPU" && !this.#isSuspect;
  }

  #ownOn(device: string): Set<GraphWorker> {
    const workers = this.#own.get(device) ?? new Set();
    this.#own.set(device, workers);
    return workers;
  }

  #startWorker(workers: Set<GraphWorker>, isShared: boolean, instances: number): GraphWorker {
    const spec = isShared
      ? { label: "the small ONNX models", models: this.#models, runs: SHARED_THREADS }
      : { label: this.#label, models: this.#models, runs: instances };
    return new GraphWorker(spec, isShared, workers, this.#parts);
  }
}
