import { invalid, messageOf, quote, StatusError, unavailable } from "../base/status.ts";
import type { Parameters } from "../contract/inference.ts";
import { Contexts } from "../gpu/contexts.ts";
import { IPC_HANDLE_BYTES } from "../gpu/cuda.ts";
import type { Payload } from "../tensor/payload.ts";
import type { CudaRegionStatus, RegionStatus, SharedMemoryService } from "./api.ts";
import { ClientRegion, refusal } from "./client-region.ts";
import { CudaRegion, cudaRefusal } from "./cuda-region.ts";

type Region = ClientRegion | CudaRegion;

/** Each holds a descriptor or a mapping. */
export const MAX_REGIONS = 4096;
const MAX_NAME_CHARACTERS = 1024;

/** Where one tensor lies. Each method throws a StatusError if the region has gone or been truncated. */
export interface RegionSlice {
  readonly byteSize: number;
  /** A copy of the whole slice. The client chooses `byteSize`, so make room for it first. */
  read(): Buffer;
  /** Throws what `write` would, so that all outputs can be checked before any is written. */
  checkFits(data: Payload): void;
  write(data: Payload): void;
}

/** The system and CUDA shared memory that clients have registered. Both kinds share one set of names. */
export class ClientMemory implements SharedMemoryService, AsyncDisposable {
  readonly #allowed: boolean;
  readonly #gpus: readonly number[];
  readonly #directory: string;
  readonly #regions = new Map<string, Region>();
  readonly #contexts = new Contexts();
  #disposed = false;

  constructor(allowed: boolean, gpus: readonly number[], directory = "/dev/shm") {
    this.#allowed = allowed;
    this.#gpus = gpus;
    this.#directory = directory;
  }

  /** Undefined if the tensor's parameters name no region. */
  locate(parameters: Parameters, tensorName: string): RegionSlice | undefined {
    const name = parameters.get("shared_memory_region");
    if (name === undefined) return undefined;
    this.#checkAllowed();
    if (typeof name !== "string")
      throw invalid(`'shared_memory_region' of ${quote(tensorName)} must be a string`);
    const offset = bytesIn(parameters, "shared_memory_offset", tensorName, 0);
    const byteSize = bytesIn(parameters, "shared_memory_byte_size", tensorName, undefined);
    const region = this.#regions.get(name);
    if (!region) throw notFound("", name);
    if (offset + byteSize > region.status.byte_size) {
      throw invalid(
        `Invalid offset + byte size for shared memory region: ${quote(name)}. It has ` +
          `${region.status.byte_size} bytes, and ${quote(tensorName)} asks for ${byteSize} from offset ${offset}.`,
      );
    }
    return new Slice(region, offset, byteSize, tensorName);
  }

  systemStatus(name: string): RegionStatus[] {
    const regions = this.#named(name).filter((region) => region instanceof ClientRegion);
    if (name !== "" && regions.length === 0) throw notFound("system ", name);
    return regions.map(({ status }) => status);
  }

  registerSystem(region: RegionStatus): void {
    const { name } = region;
    this.#checkRoomFor(name);
    if (!isByteCount(region.offset) || !isByteCount(region.byte_size)) {
      throw refusal(name, "'offset' and 'byte_size' must be whole numbers, 0 or more");
    }
    this.#regions.set(name, new ClientRegion(region, this.#directory));
  }

  unregisterSystem(name: string): void {
    this.#checkAllowed();
    this.#remove(this.#named(name).filter((region) => region instanceof ClientRegion));
  }

  cudaStatus(name: string): CudaRegionStatus[] {
    const regions = this.#named(name).filter((region) => region instanceof CudaRegion);
    if (name !== "" && regions.length === 0) throw notFound("cuda ", name);
    return regions.map(({ status }) => status);
  }

  async registerCuda(region: CudaRegionStatus, handle: Uint8Array): Promise<void> {
    const { name, device_id: deviceId } = region;
    this.#checkRoomFor(name);
    if (this.#gpus.length === 0) throw cudaRefusal(name, "the server has no GPU; use system shared memory.");
    if (!this.#gpus.includes(deviceId))
      throw cudaRefusal(name, `there is no GPU ${deviceId}. The GPUs here are ${this.#gpus.join(", ")}.`);
    if (handle.length !== IPC_HANDLE_BYTES)
      throw cudaRefusal(
        name,
        `'raw_handle' has ${handle.length} bytes, and a CUDA IPC handle ${IPC_HANDLE_BYTES}`,
      );
    const context = await this.#contexts.of(deviceId).catch((error: unknown) => {
      throw unavailable(`the server cannot use GPU ${deviceId} for shared memory: ${messageOf(error)}`);
    });
    this.#checkRoomFor(name); // Much can have happened meanwhile.
    this.#regions.set(name, new CudaRegion(region, handle, context));
  }

  unregisterCuda(name: string): void {
    this.#checkAllowed();
    this.#remove(this.#named(name).filter((region) => region instanceof CudaRegion));
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#disposed = true;
    this.#remove(this.#named(""));
    return this.#contexts[Symbol.asyncDispose]();
  }

  #named(name: string): Region[] {
    if (name === "") return [...this.#regions.values()];
    const region = this.#regions.get(name);
    return region ? [region] : [];
  }

  #remove(regions: readonly Region[]): void {
    for (const region of regions) {
      this.#regions.delete(region.status.name);
      region[Symbol.dispose]();
    }
  }

  #checkRoomFor(name: string): void {
    this.#checkAllowed();
    if (this.#disposed) throw unavailable("the server is shutting down");
    if (name === "" || name.length > MAX_NAME_CHARACTERS) {
      throw refusal(name, `its name must have 1 to ${MAX_NAME_CHARACTERS} characters`);
    }
    if (this.#regions.has(name)) {
      throw new StatusError(
        "ALREADY_EXISTS",
        `shared memory region ${quote(name)} already in manager. Unregister it first.`,
      );
    }
    if (this.#regions.size >= MAX_REGIONS) {
      throw unavailable(
        `${MAX_REGIONS} shared memory regions are registered, which is the limit. Unregister some.`,
      );
    }
  }

  #checkAllowed(): void {
    if (this.#allowed) return;
    throw new StatusError(
      "UNSUPPORTED",
      "Client shared memory is disabled. Start the server with '--allow-client-shm=true' to enable.",
    );
  }
}

/** Holds the region itself and not its name, which a client may register again for other memory. */
class Slice implements RegionSlice {
  readonly #offset: number;
  readonly byteSize: number;
  readonly #region: Region;
  readonly #tensorName: string;

  constructor(region: Region, offset: number, byteSize: number, tensorName: string) {
    this.#offset = offset;
    this.byteSize = byteSize;
    this.#region = region;
    this.#tensorName = tensorName;
  }

  read(): Buffer {
    return this.#region.read(this.#offset, this.byteSize);
  }

  checkFits(data: Payload): void {
    if (data.length > this.byteSize) {
      throw invalid(
        `shared memory size specified with the request for output ${quote(this.#tensorName)} ` +
          `(${this.byteSize} bytes) should be at least ${data.length} bytes to hold the results`,
      );
    }
    this.#region.checkReaches(this.#offset + data.length);
  }

  write(data: Payload): void {
    this.checkFits(data);
    this.#region.write(this.#offset, data);
  }
}

function isByteCount(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}

function bytesIn(
  parameters: Parameters,
  key: string,
  tensorName: string,
  fallback: number | undefined,
): number {
  const given = parameters.get(key) ?? fallback;
  const bytes = typeof given === "bigint" ? Number(given) : given;
  if (isByteCount(bytes)) return bytes;
  throw invalid(
    `${quote(tensorName)} is in shared memory, so its '${key}' must be a whole number, 0 or more`,
  );
}

function notFound(kind: string, name: string): StatusError {
  return new StatusError(
    "NOT_FOUND",
    `Unable to find ${kind}shared memory region: ${quote(name)}. Register it first.`,
  );
}
