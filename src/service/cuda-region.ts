import { invalid, messageOf, quote, type StatusError, unavailable } from "../base/status.ts";
import { Cuda, CudaError } from "../gpu/cuda.ts";
import { type Payload, piecesOf } from "../tensor/payload.ts";
import type { CudaRegionStatus } from "./api.ts";
import { unregistered } from "./client-region.ts";

const LAZY_PEER_ACCESS = 1;

/** A client's allocation on a GPU. Every copy is synchronous, so none is under way when it closes. */
export class CudaRegion implements Disposable {
  readonly status: CudaRegionStatus;
  readonly #cuda = Cuda.load();
  readonly #context: bigint;
  #address: bigint | undefined;

  constructor(status: CudaRegionStatus, handle: Uint8Array, context: bigint) {
    const { name, device_id, byte_size } = status;
    this.status = { name, device_id, byte_size };
    this.#context = context;
    const cuda = this.#cuda;
    const size = new BigUint64Array(1);
    let reach: bigint;
    try {
      reach = cuda.inContext(context, () => {
        this.#address = cuda.get("cuIpcOpenMemHandle_v2", { bytes: handle }, LAZY_PEER_ACCESS);
        return cuda.get("cuMemGetAddressRange_v2", size, this.#address) + (size[0] as bigint) - this.#address;
      });
    } catch (error) {
      this[Symbol.dispose]();
      throw cudaRefusal(
        name,
        `failed to open CUDA IPC handle: ${messageOf(error)}. It must come from cudaIpcGetMemHandle in ` +
          `another process that is alive, on the server's GPU ${device_id}.`,
      );
    }
    if (reach >= byte_size) return;
    this[Symbol.dispose]();
    throw cudaRefusal(
      name,
      `invalid args: size ${byte_size} reaches past the ${reach} bytes of its allocation`,
    );
  }

  read(offset: number, byteSize: number): Buffer {
    const data = Buffer.allocUnsafe(byteSize);
    this.#copy("read", (start) => this.#cuda.call("cuMemcpyDtoH_v2", data, start + BigInt(offset), byteSize));
    return data;
  }

  /** Throws if the region has been unregistered. An allocation cannot shrink. */
  checkReaches(): void {
    if (this.#address === undefined) throw unregistered(this.status.name);
  }

  write(offset: number, data: Payload): void {
    this.#copy("write", (start) => {
      let address = start + BigInt(offset);
      for (const piece of piecesOf(data)) {
        this.#cuda.call("cuMemcpyHtoD_v2", address, piece, piece.length);
        address += BigInt(piece.length);
      }
      // That copy returns once the driver has the bytes, which may be before the GPU does.
      this.#cuda.call("cuStreamSynchronize", null);
    });
  }

  [Symbol.dispose](): void {
    const address = this.#address;
    this.#address = undefined;
    if (address === undefined) return;
    try {
      this.#cuda.inContext(this.#context, () => this.#cuda.call("cuIpcCloseMemHandle", address));
    } catch {
      // The context is broken, and the mapping goes with it.
    }
  }

  #copy(verb: string, work: (start: bigint) => void): void {
    this.checkReaches();
    try {
      this.#cuda.inContext(this.#context, () => work(this.#address as bigint));
    } catch (error) {
      const remedy =
        error instanceof CudaError && error.isFatal ? ". Only a restart of the server mends that." : "";
      throw unavailable(
        `cannot ${verb} CUDA shared memory region ${quote(this.status.name)}: ${messageOf(error)}${remedy}`,
      );
    }
  }
}

export function cudaRefusal(name: string, reason: string): StatusError {
  return invalid(`failed to register CUDA shared memory region ${quote(name)}: ${reason}`);
}
