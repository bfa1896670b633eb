import { quote, StatusError } from "../../../base/status.ts";
import { type Datatype, ELEMENT_BYTES } from "../../../tensor/datatype.ts";
import { EMPTY, type Payload, piecesOf, Rope } from "../../../tensor/payload.ts";
import { packStrings, unpackStrings } from "../../../tensor/strings.ts";
import { elementCount, type Shape, type Tensor } from "../../../tensor/tensor.ts";
import { datatypeOfElement, ELEMENT_TYPES } from "../element-types.ts";
import type { Api, Pointer } from "./api.ts";

const DEVICE_ALLOCATOR = 0;
export const DEFAULT_MEMORY = 0;
/** Below this, a copy costs less than a view. */
const VIEW_FROM_BYTES = 8 * 1024;

/** Turns tensors into ONNX Runtime's values, and back. */
export class Values {
  readonly #api: Api;
  readonly #allocator: Pointer;
  readonly #cpuMemory: Pointer;
  readonly #type = new Int32Array(1);
  readonly #dimsAddress = new BigUint64Array(1);
  #dims = new BigInt64Array(8);

  constructor(api: Api) {
    this.#api = api;
    this.#allocator = api.get("GetAllocatorWithDefaultOptions");
    this.#cpuMemory = api.get("CreateCpuMemoryInfo", DEVICE_ALLOCATOR, DEFAULT_MEMORY);
  }

  /** The value may refer to the tensor's data, so the caller keeps that until it has released the value. */
  create({ datatype, shape, data }: Tensor): Pointer {
    const api = this.#api;
    const type = ELEMENT_TYPES[datatype];
    const dims = this.#dimsFor(shape.length);
    for (let axis = 0; axis < shape.length; axis++) dims[axis] = BigInt(shape[axis] as number);
    if (datatype !== "BYTES" && !(data instanceof Rope) && data.length > 0) {
      return api.get(
        "CreateTensorWithDataAsOrtValue",
        this.#cpuMemory,
        data,
        data.length,
        dims,
        shape.length,
        type,
      );
    }
    if (datatype !== "BYTES" && data.length !== elementCount(shape) * ELEMENT_BYTES[datatype]) {
      throw new StatusError("INTERNAL", "the requests of a batch do not fit together");
    }
    const value = api.get("CreateTensorAsOrtValue", this.#allocator, dims, shape.length, type);
    try {
      if (datatype === "BYTES") this.#fillStrings(value, data);
      else if (data.length > 0) this.#fill(value, data);
    } catch (error) {
      api.release.Value(value);
      throw error;
    }
    return value;
  }

  /** The tensor's data is valid only until the value is released. */
  read(name: string, value: Pointer): Tensor {
    const api = this.#api;
    const rank = Number(
      api.get("GetTensorElementTypeAndShapeDataReference", value, this.#type, this.#dimsAddress),
    );
    const datatype = datatypeOfElement(this.#type[0] as number);
    if (rank > 0) api.copy(this.#dimsFor(rank), this.#dimsAddress[0] as Pointer, 8 * rank);
    const shape = this.#shape(rank);
    if (!datatype)
      throw new StatusError("INTERNAL", `output ${quote(name)} has a datatype that clients lack`);
    return { name, datatype, shape, data: this.#data(value, datatype, shape) };
  }

  shapeOf(info: Pointer): number[] {
    const rank = Number(this.#api.get("GetDimensionsCount", info));
    this.#api.call.GetDimensions(info, this.#dimsFor(rank), rank);
    return this.#shape(rank);
  }

  #shape(rank: number): number[] {
    const shape: number[] = [];
    for (let axis = 0; axis < rank; axis++) shape.push(Number(this.#dims[axis]));
    return shape;
  }

  #dimsFor(rank: number): BigInt64Array {
    if (rank > this.#dims.length) this.#dims = new BigInt64Array(rank);
    return this.#dims;
  }

  #fill(value: Pointer, data: Payload): void {
    let address = this.#api.get("GetTensorMutableData", value);
    for (const piece of piecesOf(data)) {
      this.#api.copy(address, piece, piece.length);
      address += BigInt(piece.length);
    }
  }

  #fillStrings(value: Pointer, data: Payload): void {
    for (const [index, string] of unpackStrings(data).entries()) {
      if (string.length === 0) continue;
      const address = this.#api.get("GetResizedStringTensorElementBuffer", value, index, string.length);
      this.#api.copy(address, string, string.length);
    }
  }

  #data(value: Pointer, datatype: Datatype, shape: Shape): Buffer {
    const count = elementCount(shape);
    if (count === 0) return EMPTY;
    if (datatype === "BYTES") return this.#strings(value, count);
    const address = this.#api.get("GetTensorMutableData", value);
    const bytes = count * ELEMENT_BYTES[datatype];
    if (bytes >= VIEW_FROM_BYTES) return this.#api.view(address, bytes);
    const copy = Buffer.allocUnsafe(bytes);
    this.#api.copy(copy, address, bytes);
    return copy;
  }

  #strings(value: Pointer, count: number): Buffer {
    const bytes = Number(this.#api.get("GetStringTensorDataLength", value));
    const content = Buffer.allocUnsafe(bytes + 1); // An empty buffer has no address.
    const offsets = new BigUint64Array(count);
    this.#api.call.GetStringTensorContent(value, content, bytes, offsets, count);
    return packStrings(
      Array.from(offsets, (start, index) =>
        content.subarray(Number(start), Number(offsets[index + 1] ?? bytes)),
      ),
    );
  }
}
