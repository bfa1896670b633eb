import type { Log } from "../base/log.ts";
import { messageOf, quote } from "../base/status.ts";
import { type Devices, instancePlans } from "../config/instances.ts";
import { GPU_UNUSABLE } from "../contract/backend.ts";
import { ModelInstanceGroup_Kind as Kind, type ModelConfig } from "../generated/model_config_pb.ts";

/** Decides whether a load gets the machine's GPUs, and tells the log. */
export class DeviceChooser {
  readonly #devices: Devices;
  readonly #log: Log;
  /** By backend, the last reason that was given, so that fifty models make one warning. */
  readonly #warned = new Map<string, string>();

  constructor(devices: Devices, log: Log) {
    this.#devices = devices;
    this.#log = log;
  }

  /** Only a start shows whether a runtime can use a GPU, so `load` may run a second time, with none. */
  async choose<T>(written: ModelConfig, load: (devices: Devices) => Promise<T>): Promise<T> {
    const { gpus, gpuFallback } = this.#devices;
    try {
      return await load(this.#devices);
    } catch (error) {
      const reason = new RegExp(`${GPU_UNUSABLE}.*`).exec(messageOf(error))?.[0];
      const insists = !gpuFallback && written.instanceGroup.some(({ kind }) => kind === Kind.GPU);
      if (reason === undefined || gpus.length === 0 || insists) throw error;
      if (this.#warned.get(written.backend) !== reason)
        this.#log.warn(`model ${quote(written.name)} and others like it run on the CPU: ${reason}`);
      this.#warned.set(written.backend, reason);
      return load({ gpus: [], gpuFallback });
    }
  }

  /** Where there is no GPU, it goes without saying. */
  report(config: ModelConfig): void {
    const places = instancePlans(config).map(({ name, kind, deviceId }) => {
      const device = { GPU: `GPU ${deviceId}`, CPU: "the CPU", MODEL: "devices that the model picks" }[kind];
      return `${quote(name)} on ${device}`;
    });
    if (this.#devices.gpus.length > 0 && places.length > 0)
      this.#log.info(`model ${quote(config.name)} runs ${places.join(", ")}`);
  }
}
