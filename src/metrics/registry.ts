import type { Clock } from "../base/clock.ts";
import { CustomMetricOwner, type MetricOwner } from "./custom.ts";
import { CustomFamilies, type Sample } from "./custom-families.ts";
import { addGpus, type GpuReading } from "./gpus.ts";
import { Machine } from "./machine.ts";
import type { MeterOptions, ModelMeter } from "./model-meter.ts";
import { ModelSeries } from "./model-series.ts";
import type { MetricsOptions } from "./options.ts";
import { Page } from "./page.ts";

/** Every series of the server. Each has owners, and goes with the last of them. */
export class Registry {
  readonly #options: MetricsOptions;
  readonly #clock: Clock;
  readonly #machine: Machine;
  readonly #models = new Map<string, ModelSeries>();
  readonly #custom = new CustomFamilies();

  constructor(options: MetricsOptions, clock: Clock) {
    this.#options = options;
    this.#clock = clock;
    this.#machine = new Machine(clock);
  }

  openOwner(): MetricOwner {
    return new CustomMetricOwner(this.#custom);
  }

  /** Of a family that workers define. */
  samplesOf(family: string): Sample[] {
    return this.#custom.samplesOf(family);
  }

  openModel(description: MeterOptions): ModelMeter {
    const key = JSON.stringify([description.namespace, description.name, description.version]);
    let series = this.#models.get(key);
    if (!series) {
      series = new ModelSeries(this.#options, this.#clock, () => this.#models.delete(key));
      this.#models.set(key, series);
    }
    return series.open(description);
  }

  /** The page in Prometheus's text format. */
  async render(gpus: readonly GpuReading[] = []): Promise<string> {
    const pids = [...this.#models.values()].flatMap((series) => series.pids());
    const residentBytes = await this.#machine.residentBytes(pids);
    if (this.#options.cpu) await this.#machine.measureCpu();

    // Nothing waits from here on, so the page shows one moment.
    const page = new Page();
    for (const series of this.#models.values()) series.addTo(page, residentBytes);
    if (this.#options.cpu) this.#machine.addTo(page);
    addGpus(page, gpus, (name) => this.#custom.has(name));
    this.#custom.addTo(page);
    return page.toString();
  }
}
