import type { BatchMeter } from "../../metrics/batch-meter.ts";
import type { ModelMeter, Times } from "../../metrics/model-meter.ts";

export type WorkMeter = Pick<ModelMeter, "executed" | "restarted" | "forBatcher">;

/** Generations of one version share their counts, so one that is on trial must not add to them. */
export class MutedMeter implements WorkMeter {
  muted = false;
  readonly #meter: WorkMeter;

  constructor(meter: WorkMeter) {
    this.#meter = meter;
  }

  executed(batchSize: number, times: Times): void {
    if (!this.muted) this.#meter.executed(batchSize, times);
  }

  restarted(): void {
    if (!this.muted) this.#meter.restarted();
  }

  forBatcher(pads: boolean): BatchMeter {
    const meter = this.#meter.forBatcher(pads);
    return {
      closed: (reason) => void (this.muted || meter.closed(reason)),
      padded: (sent, added) => void (this.muted || meter.padded(sent, added)),
    };
  }
}
