import { US_PER_SECOND, within } from "../base/clock.ts";
import { messageOf } from "../base/status.ts";
import type { GpuReading } from "../metrics/gpus.ts";
import { Probe, type ProbeParts } from "./probe.ts";
import type { Gpu } from "./questions.ts";

/** A scrape waits this long for the driver, and then goes without the GPUs' series. */
const TIMEOUT_SECS = 2;

/** Measures the GPUs for each scrape. */
export class GpuMonitor implements AsyncDisposable {
  readonly #busIds: readonly string[];
  readonly #parts: ProbeParts;
  readonly #probe: Probe;
  /** By UUID. The driver counts from its own start, and the metric from the server's. */
  readonly #firstJoules = new Map<string, number>();
  #reading: Promise<GpuReading[]> | undefined;
  #isFailing = false;
  #isDisposed = false;

  constructor(gpus: readonly Gpu[], parts: ProbeParts) {
    this.#busIds = [...new Set(gpus.map(({ busId }) => busId))];
    this.#parts = parts;
    this.#probe = new Probe(parts);
    this.#reading = this.#measure();
  }

  /** Never rejects. Scrapes share a reading that is under way, so they cannot pile up behind a stuck driver. */
  async read(): Promise<GpuReading[]> {
    if (this.#isDisposed) return [];
    this.#reading ??= this.#measure();
    const reading = this.#reading;
    if (await within(this.#parts.clock, TIMEOUT_SECS * US_PER_SECOND, reading)) return reading;
    this.#warn(`the driver did not answer within ${TIMEOUT_SECS} s`);
    return [];
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#isDisposed = true;
    return this.#probe[Symbol.asyncDispose]();
  }

  async #measure(): Promise<GpuReading[]> {
    try {
      const { readings, failures } = await this.#probe.ask("read", this.#busIds);
      if (failures.length > 0) this.#warn(failures.join("; "));
      else this.#isFailing = false;
      return readings.map((reading) => this.#sinceStart(reading));
    } catch (error) {
      this.#warn(messageOf(error));
      return [];
    } finally {
      this.#reading = undefined;
    }
  }

  #sinceStart(reading: GpuReading): GpuReading {
    const { uuid, joules } = reading;
    if (joules === undefined) return reading;
    const first = Math.min(this.#firstJoules.get(uuid) ?? joules, joules);
    this.#firstJoules.set(uuid, first);
    return { ...reading, joules: joules - first };
  }

  #warn(reason: string): void {
    if (this.#isFailing || this.#isDisposed) return;
    this.#isFailing = true;
    this.#parts.log.warn(
      `GPU metrics are missing: ${reason}. They need NVML, which a container gets if ` +
        "NVIDIA_DRIVER_CAPABILITIES has 'utility'. To do without, use --allow-gpu-metrics=false.",
    );
  }
}
