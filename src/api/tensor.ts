/** Tensors as users see them: the same in a model, in an embedded server and in the client. */

/** What holds the elements of each datatype. STRING and BYTES are one datatype on the wire. */
export interface TensorData {
  BOOL: Uint8Array;
  UINT8: Uint8Array;
  UINT16: Uint16Array;
  UINT32: Uint32Array;
  UINT64: BigUint64Array;
  INT8: Int8Array;
  INT16: Int16Array;
  INT32: Int32Array;
  INT64: BigInt64Array;
  /** Widened, which is exact. Sending rounds to the nearest. */
  FP16: Float32Array;
  /** Widened, which is exact. Sending rounds to the nearest. */
  BF16: Float32Array;
  FP32: Float32Array;
  FP64: Float64Array;
  /** UTF-8 text. */
  STRING: string[];
  BYTES: Uint8Array[];
}

export type Datatype = keyof TensorData;

/** Elements are in row-major order. The data is the receiver's own, to keep or to change. */
export type Tensor<D extends Datatype = Datatype> = {
  [Each in D]: {
    readonly datatype: Each;
    readonly shape: readonly number[];
    readonly data: TensorData[Each];
  };
}[D];

type Scalar<D extends Datatype> = D extends "STRING"
  ? string
  : D extends "BYTES"
    ? Uint8Array | string
    : D extends "BOOL"
      ? boolean
      : D extends "INT64" | "UINT64"
        ? bigint | number
        : number;

type Values<D extends Datatype> = TensorData[D] | readonly Scalar<D>[] | Scalar<D>;

/** A tensor whose datatype has been declared: its typed array, a plain array or one element. */
export type TensorOf<D extends Datatype> =
  Values<D> | { readonly data: Values<D>; readonly shape?: readonly number[]; readonly datatype?: D };

/** Values that say their own datatype. Plain numbers do not. */
type Evident =
  | Exclude<TensorData[Datatype], unknown[]>
  | string
  | boolean
  | readonly string[]
  | readonly boolean[]
  | readonly Uint8Array[];

/** A tensor to send. Without a shape it has one dimension. */
export type TensorInput =
  | Evident
  | { readonly data: Evident; readonly shape?: readonly number[]; readonly datatype?: undefined }
  | {
      [D in Datatype]: { readonly datatype: D; readonly data: Values<D>; readonly shape?: readonly number[] };
    }[Datatype];
