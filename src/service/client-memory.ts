import { invalid, quote, StatusError, unavailable } from "../base/status.ts";
import type { Parameters } from "../contract/inference.ts";
import type { Payload } from "../tensor/payload.ts";
import type { RegionStatus, SharedMemoryService } from "./api.ts";
import { ClientRegion, refusal } from "./client-region.ts";

/** Each holds a descriptor. */
export const MAX_REGIONS = 4096;
const MAX_NAME_CHARACTERS = 1024;
const UINT64_MAX = 2n ** 64n - 1n;

/** Where one tensor lies. Each method throws a StatusError if the region has gone or been truncated. */
export interface RegionSlice {
  readonly byteSize: number;
  /** A copy of the whole slice. The client chooses `byteSize`, so make room for it first. */
  read(): Buffer;
  /** Throws what `write` would, so that all outputs can be checked before any is written. */
  checkFits(data: Payload): void;
  write(data: Payload): void;
}

/** The system shared memory that clients have registered. */
export class ClientMemory implements SharedMemoryService, Disposable {
  readonly #allowed: boolean;
  readonly #directory: string;
  readonly #regions = new Map<string, ClientRegion>();
  #disposed = false;

  constructor(allowed: boolean, directory = "/dev/shm") {
    this.#allowed = allowed;
    this.#directory = directory;
  }

  /** Undefined if the tensor's parameters name no region. */
  locate(parameters: Parameters, tensorName: string): RegionSlice | undefined {
    const name = parameters.get("shared_memory_region");
    if (name === undefined) return undefined;
    this.#checkAllowed();
    if (typeof name !== "string")
      throw invalid(`'shared_memory_region' of ${quote(tensorName)} must be a string`);
    const offset = bytesIn(parameters, "shared_memory_offset", tensorName, 0n);
    const byteSize = bytesIn(parameters, "shared_memory_byte_size", tensorName, undefined);
    const region = this.#regions.get(name);
    if (!region) throw notFound("", name);
    if (offset + byteSize > region.status.byte_size) {
      throw invalid(
        `${outOfBounds(region.status, offset, byteSize)}. It has ${region.status.byte_size} bytes, and ` +
          `${quote(tensorName)} asks for ${byteSize} from offset ${offset}.`,
      );
    }
    return new Slice(region, Number(offset), Number(byteSize), tensorName);
  }

  systemStatus(name: string): RegionStatus[] {
    if (name === "") return [...this.#regions.values()].map((region) => region.status);
    const region = this.#regions.get(name);
    if (!region) throw notFound("system ", name);
    return [region.status];
  }

  registerSystem(region: RegionStatus): void {
    const { name } = region;
    this.#checkAllowed();
    if (this.#disposed) throw unavailable("the server is shutting down");
    if (name === "" || name.length > MAX_NAME_CHARACTERS) {
      throw refusal(name, `its name must have 1 to ${MAX_NAME_CHARACTERS} characters`);
    }
    if (!isByteCount(region.offset) || !isByteCount(region.byte_size)) {
      throw refusal(name, "'offset' and 'byte_size' must be whole numbers, 0 or more");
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
    this.#regions.set(name, new ClientRegion(region, this.#directory));
  }

  unregisterSystem(name: string): void {
    this.#checkAllowed();
    for (const each of name === "" ? this.#regions.keys() : [name]) this.#remove(each);
  }

  cudaStatus(name: string): never[] {
    if (name !== "") throw notFound("cuda ", name);
    return [];
  }

  registerCuda(name: string): never {
    this.#checkAllowed();
    throw refusal(name, "Despina has no CUDA shared memory. Use system shared memory.");
  }

  unregisterCuda(_name: string): void {
    this.#checkAllowed();
  }

  [Symbol.dispose](): void {
    this.#disposed = true;
    for (const name of this.#regions.keys()) this.#remove(name);
  }

  #remove(name: string): void {
    const region = this.#regions.get(name);
    this.#regions.delete(name);
    region?.[Symbol.dispose]();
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
  readonly #region: ClientRegion;
  readonly #tensorName: string;

  constructor(region: ClientRegion, offset: number, byteSize: number, tensorName: string) {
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
  fallback: bigint | undefined,
): bigint {
  const given = parameters.get(key) ?? fallback;
  if ((typeof given === "bigint" && given >= 0n) || isByteCount(given)) return BigInt(given);
  throw invalid(
    `${quote(tensorName)} is in shared memory, so its '${key}' must be a whole number, 0 or more`,
  );
}

/** Triton's three phrases for a slice that leaves its region. */
function outOfBounds({ name, byte_size }: RegionStatus, offset: bigint, byteSize: bigint): string {
  if (offset >= byte_size) return `Invalid offset for shared memory region: ${quote(name)}`;
  if (offset + byteSize <= UINT64_MAX)
    return `Invalid offset + byte size for shared memory region: ${quote(name)}`;
  return (
    `Integer overflow detected: byte_size (${byteSize}) + offset (${offset}) exceeds maximum value ` +
    `(${UINT64_MAX}) for region ${quote(name)}`
  );
}

function notFound(kind: string, name: string): StatusError {
  return new StatusError(
    "NOT_FOUND",
    `Unable to find ${kind}shared memory region: ${quote(name)}. Register it first.`,
  );
}
