import { Cuda } from "./cuda.ts";

/** The server's own CUDA contexts. Making one is slow, so each stays from its first use until the end. */
export class Contexts implements AsyncDisposable {
  /** By GPU id. */
  readonly #made = new Map<number, Promise<{ device: bigint; context: bigint }>>();

  async of(deviceId: number): Promise<bigint> {
    const made = this.#made.get(deviceId) ?? make(deviceId);
    this.#made.set(deviceId, made);
    try {
      return (await made).context;
    } catch (error) {
      this.#made.delete(deviceId); // The GPU's memory may only be full for the moment.
      throw error;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const all = [...this.#made.values()];
    this.#made.clear();
    await Promise.allSettled(
      all.map(async (made) => Cuda.load().callOnThread("cuDevicePrimaryCtxRelease_v2", (await made).device)),
    );
  }
}

async function make(deviceId: number): Promise<{ device: bigint; context: bigint }> {
  const cuda = Cuda.load();
  await cuda.callOnThread("cuInit", 0);
  const device = cuda.get("cuDeviceGet", deviceId);
  const context = new BigUint64Array(1);
  await cuda.callOnThread("cuDevicePrimaryCtxRetain", context, device);
  return { device, context: context[0] as bigint };
}
